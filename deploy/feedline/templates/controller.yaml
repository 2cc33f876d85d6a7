# The controller of pools, claims and tables. It loads tables through the daemon of its own node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: feedline-controller
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ include "feedline.labels" "controller" }}
  template:
    metadata:
      labels: {{ include "feedline.labels" "controller" }}
    spec:
      serviceAccountName: feedline-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {{ toJson .Values.nodeSelector }}
      # A toleration of every taint would keep the controller on a node that is drained or dead.
      tolerations: {{ without .Values.tolerations (dict "operator" "Exists") | toJson }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: controller
          {{- include "feedline.container" . | nindent 10 }}
          {{- include "feedline.unprivileged" . | nindent 10 }}
          command: [feedline-kubernetes, controller]
          resources: {{ toJson .Values.resources.controller }}
          {{- include "feedline.tenancy" . | nindent 10 }}
            - {name: FEEDLINE_IMAGE, value: {{ include "feedline.image" . }}}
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
