# `helm uninstall` removes nothing until this hook has ended.
apiVersion: batch/v1
kind: Job
metadata:
  name: feedline-before-uninstall
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0  # A retry could remove the drivers after Helm has given up.
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels: {{ include "feedline.labels" "before-uninstall" }}
    spec:
      serviceAccountName: feedline-controller
      restartPolicy: Never
      {{- include "feedline.controllerPlacement" . | nindent 6 }}
      containers:
        - name: wait
          {{- include "feedline.container" . | nindent 10 }}
          {{- include "feedline.unprivileged" . | nindent 10 }}
          command: [feedline-kubernetes, before-uninstall]
          env:
            - {name: FEEDLINE_NAMESPACE, value: {{ quote .Release.Namespace }}}
            {{- include "feedline.secretVariables" . | nindent 12 }}
