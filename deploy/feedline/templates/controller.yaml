# The controller of pools, claims and tables. It loads tables through the daemon of its own node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: feedline-controller
  namespace: {{ quote .Release.Namespace }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ include "feedline.labels" "controller" }}
  template:
    metadata:
      labels: {{ include "feedline.labels" "controller" }}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}
    spec:
      serviceAccountName: feedline-controller
      priorityClassName: {{ quote .Values.priorityClasses.cluster }}
      {{- include "feedline.controllerPlacement" . | nindent 6 }}
      {{- include "feedline.usesNodeFolders" . | nindent 6 }}
      containers:
        - name: controller
          {{- include "feedline.container" . | nindent 10 }}
          {{- include "feedline.unprivileged" . | nindent 10 }}
          command: [feedline-kubernetes, controller]
          resources: {{ toJson .Values.resources.controller }}
          {{- include "feedline.tenancy" . | nindent 10 }}
            {{- include "feedline.secretVariables" . | nindent 12 }}
            - {name: FEEDLINE_TABLES_URL, value: "grpc+tls://{{ include "feedline.host" . }}:{{ .Values.ports.flight }}"}
            - {name: FEEDLINE_OPENSHIFT, value: {{ include "feedline.isOpenShift" . | quote }}}
          startupProbe:
            exec: {command: [feedline, status]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 600
          volumeMounts:
            {{- include "feedline.stateMounts" . | nindent 12 }}
            {{- include "feedline.networksMount" . | nindent 12 }}
      volumes:
        {{- include "feedline.stateVolumes" . | nindent 8 }}
        {{- include "feedline.networksVolume" . | nindent 8 }}
---
# The controller fills this with the cluster's own addresses that lie in public ranges.
apiVersion: v1
kind: ConfigMap
metadata:
  name: feedline-networks
  namespace: {{ quote .Release.Namespace }}
