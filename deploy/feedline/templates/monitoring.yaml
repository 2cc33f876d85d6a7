{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: feedline
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {{ include "feedline.labels" "keeper" }}
  podMetricsEndpoints:
    - scheme: https
      path: /-/metrics
      honorLabels: true  # A metric's `namespace` is that of the tenant.
      authorization:
        credentials: {name: {{ include "feedline.secret" . }}, key: monitor-token}
      tlsConfig:
        serverName: {{ include "feedline.host" . }}
        ca: {secret: {name: {{ include "feedline.secret" . }}, key: ca.crt}}
      # The keeper declares no port. A target is a node, whichever keeper it has.
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: keeper}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "${1}:{{ .Values.ports.peers }}"}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[${1}]:{{ .Values.ports.peers }}"}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: replace, targetLabel: job, replacement: feedline}
        - {action: labeldrop, regex: pod|container|namespace}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: feedline
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec: {{ .Files.Get "alerts.yaml" | fromYaml | toJson }}
{{- end }}
