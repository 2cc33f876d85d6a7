# The daemon's supervisor, which holds the mounts and the listening sockets. Stopping it would break the
# mounts, so this Pod is replaced only when an administrator deletes it, as on a drained node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: feedline-keeper
spec:
  selector:
    matchLabels: {{ include "feedline.labels" "keeper" }}
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {{ include "feedline.labels" "keeper" }}
    spec:
      {{- include "feedline.nodePod" . | nindent 6 }}
      automountServiceAccountToken: false
      initContainers:
        - {{ include "feedline.certificate" (dict "top" . "folder" .Values.stateDir "names" "IP:$(HOST_IP)") | indent 10 | trim }}
      containers:
        - name: keeper
          {{- include "feedline.container" . | nindent 10 }}
          command: [feedline, serve, --external-worker]
          securityContext: {privileged: true}
          resources: {{ toJson .Values.resources.keeper }}
          ports:
            - {name: peers, containerPort: {{ .Values.ports.peers }}}
            - {name: flight, containerPort: {{ .Values.ports.flight }}}
          env:
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: FEEDLINE_TOKEN, valueFrom: {secretKeyRef: {name: feedline, key: token}}}
            - {name: FEEDLINE_MONITOR_TOKEN, valueFrom: {secretKeyRef: {name: feedline, key: monitor-token}}}
            - {name: FEEDLINE_HOME, value: {{ quote .Values.stateDir }}}
            - {name: FEEDLINE_CACHE_DIR, value: {{ prepend (.Values.otherCacheDirs | default list) .Values.cacheDir | join "," | quote }}}
            - {name: FEEDLINE_LISTEN, value: "[$(HOST_IP)]:{{ .Values.ports.peers }}"}
            - {name: FEEDLINE_FLIGHT_LISTEN, value: "[$(HOST_IP)]:{{ .Values.ports.flight }}"}
            - {name: FEEDLINE_TLS_CERT, value: {{ printf "%s/tls.crt" .Values.stateDir | quote }}}
            - {name: FEEDLINE_TLS_KEY, value: {{ printf "%s/tls.key" .Values.stateDir | quote }}}
            - {name: FEEDLINE_TLS_CA, value: /etc/feedline/ca.crt}
            - name: FEEDLINE_CLUSTER
              value: {{ .Values.etcd.url | default (printf "etcds://127.0.0.1:%v" .Values.ports.etcdRelay) | quote }}
            {{- if .Values.snapshotter.enabled }}
            - {name: FEEDLINE_SNAPSHOTTER, value: {{ quote .Values.snapshotter.socket }}}
            {{- end }}
            {{- range $name, $value := .Values.settings }}
            {{ include "feedline.variable" (list (printf "FEEDLINE_%s" ($name | trim | upper | replace "-" "_")) $value) }}
            {{- end }}
          readinessProbe:
            exec: {command: [feedline, status]}
            timeoutSeconds: 10
          volumeMounts:
            {{- include "feedline.stateMounts" . | nindent 12 }}
            - {name: cache, mountPath: {{ quote .Values.cacheDir }}, mountPropagation: HostToContainer}
            {{- range $index, $path := .Values.otherCacheDirs }}
            - {name: cache-{{ $index }}, mountPath: {{ quote $path }}, mountPropagation: HostToContainer}
            {{- end }}
            - {name: pods, mountPath: {{ printf "%s/pods" .Values.kubeletDir | clean | quote }}, mountPropagation: Bidirectional}
            - {name: devices, mountPath: /dev}
            {{- if .Values.snapshotter.enabled }}
            - {name: snapshotter, mountPath: {{ dir .Values.snapshotter.socket | quote }}}
            {{- end }}
      volumes:
        {{- include "feedline.stateVolumes" . | nindent 8 }}
        - {name: authority, secret: {secretName: feedline}}
        - {name: cache, hostPath: {path: {{ quote .Values.cacheDir }}, type: DirectoryOrCreate}}
        {{- range $index, $path := .Values.otherCacheDirs }}
        - {name: cache-{{ $index }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
        {{- end }}
        - {name: pods, hostPath: {path: {{ printf "%s/pods" .Values.kubeletDir | clean | quote }}, type: Directory}}
        - {name: devices, hostPath: {path: /dev}}
        {{- if .Values.snapshotter.enabled }}
        - {name: snapshotter, hostPath: {path: {{ dir .Values.snapshotter.socket | quote }}, type: DirectoryOrCreate}}
        {{- end }}
{{- if .Values.snapshotter.enabled }}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: feedline
handler: {{ quote .Values.snapshotter.runtimeHandler }}
scheduling:
  nodeSelector: {{ toJson .Values.nodeSelector }}
{{- end }}
