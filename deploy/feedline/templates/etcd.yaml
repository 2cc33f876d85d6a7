{{- if not .Values.etcd.url }}
# The members can restore all that etcd holds, so it needs no persistent disk.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: feedline-etcd
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ include "feedline.labels" "etcd" }}
  template:
    metadata:
      labels: {{ include "feedline.labels" "etcd" }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {runAsNonRoot: true, runAsUser: 65534}
      initContainers:
        - {{ include "feedline.certificate" (dict "top" . "folder" "/state" "names" "IP:127.0.0.1") | indent 10 | trim }}
      containers:
        - name: etcd
          {{- include "feedline.container" . | nindent 10 }}
          {{- include "feedline.unprivileged" . | nindent 10 }}
          command:
            - etcd
            - --data-dir=/state/data
            - --listen-client-urls=https://0.0.0.0:2379
            - --advertise-client-urls=https://127.0.0.1:2379
            - --listen-peer-urls=http://127.0.0.1:2380
            - --cert-file=/state/tls.crt
            - --key-file=/state/tls.key
            - --trusted-ca-file=/etc/feedline/ca.crt
            - --client-cert-auth
            - --auto-compaction-retention=5m
          resources: {{ toJson .Values.resources.etcd }}
          startupProbe:
            tcpSocket: {port: 2379}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            tcpSocket: {port: 2379}
            periodSeconds: 60
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: trust, mountPath: /etc/feedline, readOnly: true}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: authority, secret: {secretName: feedline}}
        - {name: trust, secret: {secretName: feedline, items: [{key: ca.crt, path: ca.crt}]}}
---
apiVersion: v1
kind: Service
metadata:
  name: feedline-etcd
spec:
  clusterIP: None
  selector: {{ include "feedline.labels" "etcd" }}
  ports: [{port: 2379}]
{{- end }}
