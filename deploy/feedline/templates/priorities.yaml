# GKE admits a Pod of a critical class only in a namespace with a quota that names the class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: feedline-critical-pods
  namespace: {{ quote .Release.Namespace }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: feedline-slot
description: Holds a warm pool's minimum against ordinary Pods
value: 100000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: feedline-spare-slot
description: Asks for room beyond a warm pool's minimum, and evicts nothing
value: 100000
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: feedline-job
description: A warm pool's job, which takes the place of its slots
value: 100001
{{- $controller := printf "system:serviceaccount:%s:feedline-controller" .Release.Namespace | quote }}
---
# Anyone can copy labels and owner references, so these policies go by who makes the request. Only the
# controller makes slots. Only Kubernetes' Job controller makes a job's Pods, and it is known by its right to
# write the status of every namespace's Jobs, since its name differs between clusters.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: feedline-pool-pods
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: has-a-priority-of-pools
      expression: object.spec.?priorityClassName.orValue("") in ["feedline-slot", "feedline-spare-slot", "feedline-job"]
  variables:
    - name: owners
      expression: object.metadata.?ownerReferences.orValue([])
    - name: labels
      expression: object.metadata.?labels.orValue({})
  validations:
    - message: this priority class is only for a warm pool's own Pods. Use `feedline pool submit`
      reason: Forbidden
      expression: >-
        request.operation != "CREATE" || (object.spec.priorityClassName != "feedline-job"
          ? request.userInfo.username == {{ $controller }}
          : variables.owners.exists(owner, owner.apiVersion == "batch/v1" && owner.kind == "Job") &&
            authorizer.group("batch").resource("jobs").subresource("status").check("update").allowed())
    # A Pod that lost its owner or labels would be replaced by its pool or Job, and both Pods would have the
    # priority.
    - message: a warm pool's Pod keeps its owner, and the labels that name its pool and its Job
      reason: Forbidden
      expression: >-
        request.operation != "UPDATE" ||
        (variables.owners == oldObject.metadata.?ownerReferences.orValue([]) &&
          oldObject.metadata.?labels.orValue({}).all(key,
            !key.matches("^feedline[.]io/|controller-uid$|job-name$") ||
            (key in variables.labels && variables.labels[key] == oldObject.metadata.labels[key]))) ||
        authorizer.group("").resource("pods").check("patch").allowed()
---
{{ include "feedline.policyBinding" "feedline-pool-pods" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: feedline-pool-jobs
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: has-the-priority-of-a-pools-job
      expression: object.spec.template.spec.?priorityClassName.orValue("") == "feedline-job"
    - name: not-by-the-controller
      expression: request.userInfo.username != {{ $controller }}
  variables:
    - name: released
      expression: object.metadata.?annotations[?"feedline.io/released"]
  validations:
    # Kueue starts a Job that the pool has released for one of its queues.
    - message: only its warm pool starts a Job of the priority class feedline-job. Use `feedline pool submit`
      reason: Forbidden
      expression: >-
        request.operation == "CREATE" ? object.spec.suspend && !variables.released.hasValue() :
        (!variables.released.hasValue() || variables.released == oldObject.metadata.?annotations[?"feedline.io/released"]) &&
        (object.spec.suspend || !oldObject.spec.suspend ||
          (variables.released.hasValue() && oldObject.metadata.?labels[?"kueue.x-k8s.io/queue-name"].orValue("") != ""))
    - message: a warm pool's job can't grow, or leave its pool or its queue, once it has started
      reason: Forbidden
      expression: >-
        request.operation != "UPDATE" || (object.spec.suspend && !variables.released.hasValue()) ||
        (object.spec.parallelism <= oldObject.spec.parallelism &&
          object.spec.?completions.orValue(0) <= oldObject.spec.?completions.orValue(0) &&
          object.spec.?podReplacementPolicy == oldObject.spec.?podReplacementPolicy &&
          ["feedline.io/pool", "kueue.x-k8s.io/queue-name"].all(key,
            object.metadata.?labels[?key] == oldObject.metadata.?labels[?key]))
    - message: a warm pool's job has no selector of its own
      reason: Forbidden
      expression: >-
        request.operation != "CREATE" ||
        !(object.spec.?manualSelector.orValue(false) || has(object.spec.selector.matchExpressions))
---
{{ include "feedline.policyBinding" "feedline-pool-jobs" }}
