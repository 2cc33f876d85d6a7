{{- if not .Values.etcd.url }}
# A new Pod gets its data from the running ones, so none needs a persistent disk.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: feedline-etcd-members
  namespace: {{ quote .Release.Namespace }}
spec:
  replicas: {{ .Values.etcd.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ include "feedline.labels" "etcd-member" }}
  template:
    metadata:
      labels: {{ include "feedline.labels" "etcd-member" }}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}
    spec:
      serviceAccountName: feedline-etcd
      enableServiceLinks: false
      priorityClassName: {{ quote .Values.priorityClasses.cluster }}
      terminationGracePeriodSeconds: 120  # The last member waits for a successor.
      {{- include "feedline.placement" (list . .Values.etcd.nodeSelector .Values.etcd.tolerations) | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
            - weight: {{ $weight }}
              podAffinityTerm:
                topologyKey: {{ $key }}
                labelSelector: {matchLabels: {{ include "feedline.labels" "etcd-member" }}}
                matchLabelKeys: [pod-template-hash]
            {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "feedline.isOpenShift" .) }}
        runAsUser: 65534
        {{- end }}
      initContainers:
        - {{ include "feedline.certificate" (dict "top" . "folder" "/state" "names" "IP:127.0.0.1,IP:$(POD_IP)") | indent 10 | trim }}
      containers:
        - name: etcd
          {{- include "feedline.container" . | nindent 10 }}
          {{- include "feedline.unprivileged" . | nindent 10 }}
          command: [feedline-kubernetes, etcd]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: FEEDLINE_NAMESPACE, value: {{ quote .Release.Namespace }}}
          resources: {{ toJson .Values.resources.etcd }}
          readinessProbe:
            tcpSocket: {port: 2381}
            periodSeconds: 1
          volumeMounts:
            - {name: state, mountPath: /state}
            {{- include "feedline.trustMount" . | nindent 12 }}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: authority, secret: {secretName: {{ include "feedline.secret" . }}}}
        {{- include "feedline.trustVolume" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: feedline-etcd
  namespace: {{ quote .Release.Namespace }}
spec:
  clusterIP: None
  selector: {{ include "feedline.labels" "etcd-member" }}
  ports: [{port: 2379}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: feedline-etcd
  namespace: {{ quote .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "feedline.labels" "etcd-member" }}
---
# The Pods that have etcd's data list themselves here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: feedline-etcd
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: feedline-etcd
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: feedline-etcd
  namespace: {{ quote .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [feedline-etcd], verbs: [get, patch]}
---
{{ include "feedline.roleBinding" (list . "Role" "feedline-etcd") }}
{{- end }}
