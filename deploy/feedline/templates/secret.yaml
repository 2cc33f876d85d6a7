{{- /*
The controller makes the Secret, so that two renderings are equal. One that Helm owns is released by a single
upgrade that tells Helm to keep it. Without that, Helm would delete it.
*/}}
{{- $old := lookup "v1" "Secret" .Release.Namespace "feedline" }}
{{- $annotations := dig "metadata" "annotations" dict $old }}
{{- if and (hasKey $annotations "meta.helm.sh/release-name") (not (hasKey $annotations "helm.sh/resource-policy")) }}
apiVersion: v1
kind: Secret
metadata:
  name: feedline
  namespace: {{ quote .Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson $old.data }}
{{- end }}
