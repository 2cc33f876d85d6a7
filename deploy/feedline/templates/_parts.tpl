{{- define "feedline.image" -}}
{{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "feedline.container" -}}
image: {{ include "feedline.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePath: /tmp/termination-log
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "feedline.secret" -}}
{{ .Values.existingSecret | default "feedline" | quote }}
{{- end }}

{{/* The variables that name the Secret. Only one that the controller has made is ever deleted. */}}
{{- define "feedline.secretVariables" -}}
- {name: FEEDLINE_SECRET, value: {{ include "feedline.secret" . }}}
- {name: FEEDLINE_OWN_SECRET, value: {{ ternary "feedline" "" (empty .Values.existingSecret) | quote }}}
{{- end }}

{{/* The name of every node's listeners. */}}
{{- define "feedline.host" -}}
feedline.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "feedline.isOpenShift" -}}
{{ if or .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}

{{/* Where a Pod goes that runs once for the cluster. It takes the top context, a selector and tolerations. */}}
{{- define "feedline.placement" -}}
{{- $top := index . 0 -}}
{{- $tolerations := concat (without $top.Values.tolerations (dict "operator" "Exists")) (index . 2) -}}
{{- range list "nvidia.com/gpu" "amd.com/gpu" "google.com/tpu" "aws.amazon.com/neuron" "sku" -}}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") -}}
{{- end -}}
{{- range list "not-ready" "unreachable" -}}
{{- $taint := dict "key" (print "node.kubernetes.io/" .) "operator" "Exists" "effect" "NoExecute" -}}
{{- $tolerations = append $tolerations (set $taint "tolerationSeconds" 30) -}}
{{- end -}}
nodeSelector: {{ toJson (index . 1) }}
tolerations: {{ toJson $tolerations }}
imagePullSecrets: {{ toJson $top.Values.imagePullSecrets }}
{{- end }}

{{- define "feedline.controllerPlacement" -}}
{{- $selector := merge (dict) .Values.nodeSelector .Values.controller.nodeSelector -}}
{{ include "feedline.placement" (list . $selector .Values.controller.tolerations) }}
{{- end }}

{{- define "feedline.usesNodeFolders" -}}
securityContext: {seLinuxOptions: {type: {{ quote .Values.seLinuxType }}}}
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
priorityClassName: {{ quote .Values.priorityClasses.node }}
{{ include "feedline.usesNodeFolders" . }}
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
  - {{ printf "-addext=subjectAltName=%s" .names | quote }}
  - {{ printf "-out=%s/tls.crt" .folder | quote }}
  - {{ printf "-keyout=%s/tls.key" .folder | quote }}
env:
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
volumeMounts:
  - {name: authority, mountPath: /authority, readOnly: true}
  - {name: state, mountPath: {{ quote .folder }}}
{{- end }}

{{- define "feedline.trustVolume" -}}
- {name: trust, secret: {secretName: {{ include "feedline.secret" . }}, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}

{{- define "feedline.trustMount" -}}
- {name: trust, mountPath: /etc/feedline, readOnly: true}
{{- end }}

{{- define "feedline.stateVolumes" -}}
- {name: state, hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}}
{{- range $index, $path := .Values.hostPaths }}
- {name: host-{{ $index }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
{{- end }}
{{- end }}

{{- define "feedline.stateMounts" -}}
- {name: state, mountPath: {{ quote .Values.stateDir }}}
{{- range $index, $path := .Values.hostPaths }}
- {name: host-{{ $index }}, mountPath: {{ quote $path }}, mountPropagation: HostToContainer}
{{- end }}
{{- end }}

{{/* A value as text. Helm would print a large number with an exponent. */}}
{{- define "feedline.text" -}}
{{ ternary . (toJson .) (kindIs "string" .) }}
{{- end }}

{{/* An environment variable whose value is a string, with $(...) not expanded. */}}
{{- define "feedline.variable" -}}
- {name: {{ index . 0 | quote }}, value: {{ include "feedline.text" (index . 1) | replace "$" "$$" | toJson }}}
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
  - {name: FEEDLINE_IMAGE, value: {{ include "feedline.image" . }}}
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

{{/* The binding of the role with the given kind and name to the service account of that name. */}}
{{- define "feedline.roleBinding" -}}
{{- $top := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 }}
  {{- if eq (index . 1) "Role" }}
  namespace: {{ quote $top.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects: [{kind: ServiceAccount, name: {{ index . 2 }}, namespace: {{ quote $top.Release.Namespace }}}]
{{- end }}
