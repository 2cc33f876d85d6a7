# The daemon's supervisor, which holds the mounts and the listening sockets. A new Pod starts beside the old
# one, and takes both over. So it declares no ports, which the scheduler would let only one of them have.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: feedline-keeper
  namespace: {{ quote .Release.Namespace }}
spec:
  selector:
    matchLabels: {{ include "feedline.labels" "keeper" }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: {{ toJson .Values.nodesUpgradedAtOnce }}, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: feedline, app.kubernetes.io/component: keeper, feedline.io/service: feedline}
    spec:
      {{- include "feedline.nodePod" . | nindent 6 }}
      serviceAccountName: feedline-keeper
      automountServiceAccountToken: false
      initContainers:
        - {{ include "feedline.certificate" (dict "top" . "folder" .Values.stateDir "names" (print "IP:$(POD_IP),DNS:" (include "feedline.host" .))) | indent 10 | trim }}
      containers:
        - name: keeper
          {{- include "feedline.container" . | nindent 10 }}
          command: [feedline-kubernetes, keeper]
          securityContext: {privileged: true}
          resources: {{ toJson .Values.resources.keeper }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- range list "token" "other-token" "monitor-token" }}
            - name: FEEDLINE_{{ upper . | replace "-" "_" }}
              valueFrom: {secretKeyRef: {name: {{ include "feedline.secret" $ }}, key: {{ . }}, optional: {{ ne . "token" }}}}
            {{- end }}
            - {name: FEEDLINE_HOME, value: {{ quote .Values.stateDir }}}
            - {name: FEEDLINE_IMAGE, value: {{ include "feedline.image" . }}}
            {{- include "feedline.settings" . | trim | nindent 12 }}
          startupProbe:
            exec: {command: [feedline-kubernetes, check-keeper]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 86400  # It waits until its node's driver has been upgraded.
          readinessProbe:
            exec: {command: [feedline, status]}
            timeoutSeconds: 10
          volumeMounts:
            {{- include "feedline.stateMounts" . | nindent 12 }}
            {{- include "feedline.trustMount" . | nindent 12 }}
            - {name: pod-state, mountPath: /run/keeper}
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
        {{- include "feedline.trustVolume" . | nindent 8 }}
        - {name: authority, secret: {secretName: {{ include "feedline.secret" . }}}}
        - {name: pod-state, emptyDir: {}}
        - {name: cache, hostPath: {path: {{ quote .Values.cacheDir }}, type: DirectoryOrCreate}}
        {{- range $index, $path := .Values.otherCacheDirs }}
        - {name: cache-{{ $index }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
        {{- end }}
        - {name: pods, hostPath: {path: {{ printf "%s/pods" .Values.kubeletDir | clean | quote }}, type: Directory}}
        - {name: devices, hostPath: {path: /dev}}
        {{- if .Values.snapshotter.enabled }}
        - {name: snapshotter, hostPath: {path: {{ dir .Values.snapshotter.socket | quote }}, type: DirectoryOrCreate}}
        {{- end }}
---
# Any node can tell where a table's rows are, so this name outlives each of them.
apiVersion: v1
kind: Service
metadata:
  name: feedline
  namespace: {{ quote .Release.Namespace }}
spec:
  clusterIP: None
  selector: {feedline.io/service: feedline}
  ports:
    - {name: peers, port: {{ .Values.ports.peers }}}
    - {name: flight, port: {{ .Values.ports.flight }}}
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
