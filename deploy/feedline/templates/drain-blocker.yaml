# The driver runs this Pod, with a disruption budget, on a node that has writeBack volumes or unsent writes.
apiVersion: v1
kind: PodTemplate
metadata:
  name: feedline-drain-blocker
  namespace: {{ quote .Release.Namespace }}
template:
  metadata:
    labels: {{ include "feedline.labels" "drain-blocker" }}
    annotations:
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      karpenter.sh/do-not-disrupt: "true"
  spec:
    hostNetwork: true  # So the Pod uses up no IP address.
    priorityClassName: {{ quote .Values.priorityClasses.node }}
    # Karpenter doesn't wait for a Pod that tolerates its NoSchedule taint. This Pod needs no such toleration,
    # since it bypasses the scheduler.
    tolerations: [{operator: Exists, effect: NoExecute}]
    automountServiceAccountToken: false
    enableServiceLinks: false
    imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
    securityContext: {runAsNonRoot: true, runAsUser: 65534}
    containers:
      - name: idle
        {{- include "feedline.container" . | nindent 8 }}
        {{- include "feedline.unprivileged" . | nindent 8 }}
        command: [feedline-idle]
---
# A node that could start any Pod in this namespace could take over the other nodes and the controller.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: feedline-drain-blocker
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, DELETE]}
  matchConditions:
    - name: by-a-driver
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:feedline-driver"
  variables:
    - name: pod
      expression: 'request.operation == "DELETE" ? oldObject : object'
  validations:
    - message: a driver may only add and delete the drain blocker of its own node
      expression: >-
        variables.pod.metadata.name.startsWith("feedline-drain-blocker-") &&
        variables.pod.spec.serviceAccountName == "default" &&
        variables.pod.spec.nodeName in request.userInfo.extra["authentication.kubernetes.io/node-name"]
---
{{ include "feedline.policyBinding" "feedline-drain-blocker" }}
