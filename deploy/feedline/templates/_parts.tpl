{{- define "feedline.image" -}}
{{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "feedline.container" -}}
image: {{ include "feedline.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePath: /tmp/termination-log
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "feedline.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "feedline.labels" -}}
{app.kubernetes.io/name: feedline, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{/* The Pod settings that the keeper and the driver share. */}}
{{- define "feedline.nodePod" -}}
hostNetwork: true
hostPID: true  # FUSE identifies the caller of each request by its process ID.
dnsPolicy: ClusterFirstWithHostNet
priorityClassName: system-node-critical
terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}

{{/* An init container that writes tls.crt and tls.key. etcd's gateway refuses a Common Name. */}}
{{- define "feedline.certificate" -}}
name: certificate
{{ include "feedline.container" .top }}
{{ include "feedline.unprivileged" .top }}
command: [openssl, req, -x509, -config, /dev/null, -noenc, -days, "3650", -subj, /O=feedline, -newkey, ec, -pkeyopt, "ec_paramgen_curve:P-256"]
args:
  - -CA=/authority/ca.crt
  - -CAkey=/authority/ca.key
  - -addext=subjectAltName={{ .names }}
  - {{ printf "-out=%s/tls.crt" .folder | quote }}
  - {{ printf "-keyout=%s/tls.key" .folder | quote }}
env:
  - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
volumeMounts:
  - {name: authority, mountPath: /authority, readOnly: true}
  - {name: state, mountPath: {{ quote .folder }}}
{{- end }}

{{- define "feedline.stateVolumes" -}}
- {name: state, hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}}
- {name: trust, secret: {secretName: feedline, items: [{key: ca.crt, path: ca.crt}]}}
{{- range $index, $path := .Values.hostPaths }}
- {name: host-{{ $index }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
{{- end }}
{{- end }}

{{- define "feedline.stateMounts" -}}
- {name: state, mountPath: {{ quote .Values.stateDir }}}
- {name: trust, mountPath: /etc/feedline, readOnly: true}
{{- range $index, $path := .Values.hostPaths }}
- {name: host-{{ $index }}, mountPath: {{ quote $path }}, mountPropagation: HostToContainer}
{{- end }}
{{- end }}

{{/* An environment variable whose value is a string, with $(...) not expanded. */}}
{{- define "feedline.variable" -}}
{{- $value := index . 1 -}}
{{- $value = ternary $value (toJson $value) (kindIs "string" $value) -}}
- {name: {{ index . 0 | quote }}, value: {{ $value | replace "$" "$$" | toJson }}}
{{- end }}

{{- define "feedline.networksVolume" -}}
- {name: networks, configMap: {name: feedline-networks}}
{{- end }}

{{- define "feedline.networksMount" -}}
- {name: networks, mountPath: /etc/feedline-networks, readOnly: true}
{{- end }}

{{/* The environment variables that decide what a tenant may access. */}}
{{- define "feedline.tenancy" -}}
{{- with .Values.environmentSecret }}
envFrom: [{secretRef: {name: {{ quote . }}}}]
{{- end }}
env:
  - {name: FEEDLINE_HOME, value: {{ quote .Values.stateDir }}}
  - {name: FEEDLINE_NAMESPACE, value: {{ quote .Release.Namespace }}}
  {{ include "feedline.variable" (list "FEEDLINE_ALLOWED_HOSTS" (join "," .Values.tenantNetwork.allow)) }}
  {{ include "feedline.variable" (list "FEEDLINE_PRIVATE_NETWORKS" (join "," .Values.tenantNetwork.private)) }}
  - {name: FEEDLINE_CLUSTER_NETWORKS, value: /etc/feedline-networks/networks}
  - {name: FEEDLINE_TRUSTED_NAMESPACES, value: {{ join "," .Values.trustedNamespaces | quote }}}
  - {name: FEEDLINE_HOST_PATHS, value: {{ join "," .Values.hostPaths | quote }}}
  - {name: FEEDLINE_GCP_TOKEN_AUDIENCE, value: {{ quote .Values.workloadIdentity.gcpTokenAudience }}}
  {{- range $name, $value := .Values.environment }}
  {{ include "feedline.variable" (list $name $value) }}
  {{- end }}
{{- end }}

{{/* The binding that enforces the admission policy with the given name. */}}
{{- define "feedline.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
