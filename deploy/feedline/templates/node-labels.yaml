{{- $accounts := printf "system:serviceaccount:%s:feedline-" .Release.Namespace }}
# RBAC can't limit the right to change nodes to some labels, or to one node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: feedline-node-labels
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: by-feedline
      expression: request.userInfo.username in ["{{ $accounts }}driver", "{{ $accounts }}controller"]
  variables:
    - name: isDriver
      expression: request.userInfo.username == "{{ $accounts }}driver"
    - name: own
      expression: 'variables.isDriver ? "^data[.]feedline[.]io/" : "^(data|warm)[.]feedline[.]io/"'
  validations:
    - message: a driver may only change its own node
      expression: >-
        !variables.isDriver || object.metadata.name in request.userInfo.extra["authentication.kubernetes.io/node-name"]
    - message: Feedline may only change its own labels and annotation on a node
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [object, oldObject].all(node,
          node.metadata.?labels.orValue({}).all(key,
            key.matches(variables.own) || object.metadata.?labels[?key] == oldObject.metadata.?labels[?key]) &&
          node.metadata.?annotations.orValue({}).all(key,
            key == "feedline.io/partly-cached" ||
            object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
---
{{ include "feedline.policyBinding" "feedline-node-labels" }}
