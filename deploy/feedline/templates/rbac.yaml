# The driver reads no Secret. The kubelet passes it the Pods' Secrets and tokens.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: feedline-driver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: feedline-driver
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [feedline-driver], verbs: [get]}
  # For the drain blocker on its node. An admission policy denies the driver any other Pod.
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [feedline-drain-blocker], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: feedline-driver
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: feedline-driver}
subjects: [{kind: ServiceAccount, name: feedline-driver, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: feedline-driver
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # For its node's zone
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: feedline-driver
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: feedline-driver}
subjects: [{kind: ServiceAccount, name: feedline-driver, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: feedline-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: feedline-controller
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [feedline-networks], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: feedline-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: feedline-controller}
subjects: [{kind: ServiceAccount, name: feedline-controller, namespace: {{ quote .Release.Namespace }}}]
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
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, patch]}
  # Claims
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, create, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
  # The cluster's own addresses
  - {apiGroups: [""], resources: [nodes, services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  # The credentials of classes and tables, and each table's own Secret
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: feedline-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: feedline-controller}
subjects: [{kind: ServiceAccount, name: feedline-controller, namespace: {{ quote .Release.Namespace }}}]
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
