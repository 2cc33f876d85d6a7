apiVersion: v1
kind: ServiceAccount
metadata:
  name: feedline-keeper
  namespace: {{ quote .Release.Namespace }}
---
# The driver reads no Secret. The kubelet passes it the Pods' Secrets and tokens.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: feedline-driver
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: feedline-driver
  namespace: {{ quote .Release.Namespace }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [feedline-driver], verbs: [get]}
  # For the drain blocker on its node. An admission policy denies the driver any other Pod.
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [feedline-drain-blocker], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, delete]}
---
{{ include "feedline.roleBinding" (list . "Role" "feedline-driver") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: feedline-driver
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # For its node's zone and labels. An admission policy denies the driver any other change.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  # For a claim's size
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
---
{{ include "feedline.roleBinding" (list . "ClusterRole" "feedline-driver") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: feedline-controller
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: feedline-controller
  namespace: {{ quote .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [feedline-networks], verbs: [get, patch]}
  # To rotate the Secret, and to uninstall
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    resourceNames: [feedline-keeper, feedline-driver, feedline-controller, feedline-etcd-members]
    verbs: [get, patch, delete]
  - {apiGroups: [""], resources: [secrets], resourceNames: [feedline], verbs: [delete]}
---
{{ include "feedline.roleBinding" (list . "Role" "feedline-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: feedline-controller
rules:
  - {apiGroups: [feedline.io], resources: [warmpools, cachedtables], verbs: [list, watch]}
  - {apiGroups: [feedline.io], resources: [warmpools/status, cachedtables/status], verbs: [update]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Pools
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [services, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [watch, patch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, patch]}
  # Claims
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [update]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
  # The cluster's own addresses
  - {apiGroups: [""], resources: [nodes, services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  # The credentials of classes and tables, and each table's own Secret
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch]}
---
{{ include "feedline.roleBinding" (list . "ClusterRole" "feedline-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: feedline-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [feedline.io], resources: [warmpools, cachedtables], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: feedline-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - {apiGroups: [feedline.io], resources: [cachedtables], verbs: [create, update, patch, delete]}
---
# A pool can preempt other namespaces' Pods, so an administrator has to grant this role explicitly.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: feedline-pool-owner
rules:
  - {apiGroups: [feedline.io], resources: [warmpools], verbs: [get, list, watch, create, update, patch, delete]}
{{- if include "feedline.isOpenShift" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: feedline-privileged
  namespace: {{ quote .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  {{- range list "keeper" "driver" "controller" }}
  - {kind: ServiceAccount, name: feedline-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- end }}
