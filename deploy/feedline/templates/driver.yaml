apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.feedline.io
  labels: {security.openshift.io/csi-ephemeral-volume-profile: restricted}
spec:
  attachRequired: false
  podInfoOnMount: true
  requiresRepublish: true
  fsGroupPolicy: None
  volumeLifecycleModes: [Persistent, Ephemeral]
  tokenRequests:
    {{- with .Values.workloadIdentity }}
    {{- range compact (list (ternary "sts.amazonaws.com" "" .aws) (ternary "api://AzureADTokenExchange" "" .azure) .gcpTokenAudience) }}
    - audience: {{ quote . }}
    {{- end }}
    {{- end }}
---
# The CSI driver and the daemon's worker. Replacing it only pauses readers.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: feedline-driver
  namespace: {{ quote .Release.Namespace }}
spec:
  selector:
    matchLabels: {{ include "feedline.labels" "driver" }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: {{ toJson .Values.nodesUpgradedAtOnce }}}
  template:
    metadata:
      labels: {{ include "feedline.labels" "driver" }}
    spec:
      {{- include "feedline.nodePod" . | nindent 6 }}
      serviceAccountName: feedline-driver
      containers:
        - name: driver
          {{- include "feedline.container" . | nindent 10 }}
          command: [feedline-kubernetes, driver]
          securityContext: {privileged: true}
          resources: {{ toJson .Values.resources.driver }}
          {{- include "feedline.tenancy" . | nindent 10 }}
            - {name: FEEDLINE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: FEEDLINE_KUBELET_DIR, value: {{ clean .Values.kubeletDir | quote }}}
            # The worker may fetch a tenant's data for other members, so it may reach only what a tenant may.
            - {name: FEEDLINE_TENANT, value: node}
            {{- if not .Values.etcd.url }}
            - {name: FEEDLINE_ETCD_SERVICE, value: feedline-etcd}
            - {name: FEEDLINE_ETCD_RELAY, value: "127.0.0.1:{{ .Values.ports.etcdRelay }}"}
            - {name: ETCDCTL_CACERT, value: /etc/feedline/ca.crt}
            - {name: ETCDCTL_CERT, value: {{ printf "%s/tls.crt" .Values.stateDir | quote }}}
            - {name: ETCDCTL_KEY, value: {{ printf "%s/tls.key" .Values.stateDir | quote }}}
            {{- else if .Values.etcd.tlsSecret }}
            - {name: ETCDCTL_CACERT, value: /etc/etcd/ca.crt}
            - {name: ETCDCTL_CERT, value: /etc/etcd/tls.crt}
            - {name: ETCDCTL_KEY, value: /etc/etcd/tls.key}
            {{- end }}
          startupProbe:
            exec: {command: [feedline, status, --check]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 600
          livenessProbe:
            exec: {command: [feedline, status, --check]}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 15  # Opening a large cache takes minutes.
          volumeMounts:
            {{- include "feedline.stateMounts" . | nindent 12 }}
            {{- include "feedline.trustMount" . | nindent 12 }}
            {{- include "feedline.networksMount" . | nindent 12 }}
            - {name: cache, mountPath: {{ quote .Values.cacheDir }}, mountPropagation: Bidirectional}
            {{- range $index, $path := .Values.otherCacheDirs }}
            - {name: cache-{{ $index }}, mountPath: {{ quote $path }}, mountPropagation: Bidirectional}
            {{- end }}
            - {name: devices, mountPath: /dev}
            {{- range $name, $folder := dict "pods" "pods" "plugin" "plugins/csi.feedline.io" "registry" "plugins_registry" }}
            - {name: {{ $name }}, mountPath: {{ printf "%s/%s" $.Values.kubeletDir $folder | clean | quote }}, mountPropagation: HostToContainer}
            {{- end }}
            {{- if .Values.etcd.tlsSecret }}
            - {name: etcd, mountPath: /etc/etcd, readOnly: true}
            {{- end }}
      volumes:
        {{- include "feedline.stateVolumes" . | nindent 8 }}
        {{- include "feedline.trustVolume" . | nindent 8 }}
        {{- include "feedline.networksVolume" . | nindent 8 }}
        - {name: cache, hostPath: {path: {{ quote .Values.cacheDir }}, type: DirectoryOrCreate}}
        {{- range $index, $path := .Values.otherCacheDirs }}
        - {name: cache-{{ $index }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
        {{- end }}
        - {name: devices, hostPath: {path: /dev}}
        {{- range $name, $folder := dict "pods" "pods" "plugin" "plugins/csi.feedline.io" "registry" "plugins_registry" }}
        - {name: {{ $name }}, hostPath: {path: {{ printf "%s/%s" $.Values.kubeletDir $folder | clean | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with .Values.etcd.tlsSecret }}
        - {name: etcd, secret: {secretName: {{ quote . }}}}
        {{- end }}
