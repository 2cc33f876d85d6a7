{{- /* Generated at the first install. An upgrade reuses the existing values. */}}
{{- $old := lookup "v1" "Secret" .Release.Namespace "feedline" }}
apiVersion: v1
kind: Secret
metadata:
  name: feedline
data:
{{- if $old }}
  {{- toYaml $old.data | nindent 2 }}
{{- else }}
  {{- $authority := genCA "feedline" 3650 }}
  token: {{ randAlphaNum 48 | b64enc }}
  monitor-token: {{ randAlphaNum 48 | b64enc }}
  ca.crt: {{ b64enc $authority.Cert }}
  ca.key: {{ b64enc $authority.Key }}
{{- end }}
