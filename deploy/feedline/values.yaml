image:
  repository: feedline
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The nodes that get a cache.
nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations:
  - operator: Exists

# The controller runs on a node with a cache, and etcd on any. Both tolerate the clouds' taints for GPU nodes and
# the `tolerations` above, except the one for every taint: it would keep them on a node that is drained or dead.
controller:
  nodeSelector: {}
  tolerations: []

# The priorities of the Pods on each node, and of the controller and etcd.
priorityClasses:
  node: system-node-critical
  cluster: system-cluster-critical

# The SELinux type that may use the node's folders. Nodes without SELinux ignore it.
seLinuxType: spc_t

# Helm detects OpenShift by itself. `helm template` doesn't.
openshift: false

# A Secret with `token`, `monitor-token`, `ca.crt` and `ca.key`. With none, the controller makes one.
existingSecret: ""

# On how many nodes at once an upgrade replaces the Pods.
nodesUpgradedAtOnce: 10%

# Folders on each node.
kubeletDir: /var/lib/kubelet
stateDir: /var/lib/feedline
cacheDir: /var/lib/feedline/cache  # Choose the fastest local disk.
otherCacheDirs: []  # One on each further disk.

# Ports on each node's host network.
ports:
  peers: 9400
  flight: 9401
  etcdRelay: 9402  # On the loopback only.

# Flags of `feedline serve`, such as {cache-size: 2TB, memory: 2GiB}. The chart's own defaults are a `lease` of
# 60s, which outlasts a driver's replacement, and without a `cache-size` a `keep-free` of 20%, since the kubelet
# evicts Pods at 15%.
settings: {}

# How much of a node's cache a namespace may fill with volumes, tables and unsent writes, as a size or a share.
tenantQuota:
  "*": 50%

# Environment variables of the driver and the controller, such as AWS_ENDPOINT_URL or HTTPS_PROXY. Endpoints,
# regions and proxies apply to every volume. Credentials apply only to trustedNamespaces and to
# StorageClasses.
environment: {}
environmentSecret: ""

# Namespaces whose volumes may use the node's credentials, named sources and local volumes. "*" means all.
trustedNamespaces: []

# Volumes and tables reach the Internet, the clouds' storage services, and the endpoints in `environment`.
tenantNetwork:
  # What else every namespace may reach, such as [10.1.0.0/16, minio.storage.svc:9000, "*.corp.example"].
  allow: []
  # Public address ranges that your site uses privately, and that Kubernetes doesn't know as its own.
  private: []

# How long the keeper and the driver may continue to upload writeBack data when both are deleted.
terminationGracePeriodSeconds: 3600

# Folders of the node that any namespace may name with file://, for reading and writing.
hostPaths: []

# For which clouds the kubelet sends a token of the Pod's service account.
workloadIdentity:
  aws: true
  azure: true
  gcpTokenAudience: ""  # On GKE it is PROJECT.svc.id.goog.

etcd:
  url: ""  # etcd(s)://HOST:PORT[,...][/NAME]. With none, the chart runs one.
  tlsSecret: ""  # With ca.crt, tls.crt and tls.key.
  replicas: 3  # This and the next two are for the chart's own.
  nodeSelector:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
  tolerations: []

# These need the Prometheus operator.
monitoring:
  podMonitor: false
  alerts: false
  labels: {}  # By which your Prometheus selects both.

snapshotter:
  enabled: false
  socket: /run/feedline/snapshotter.sock
  runtimeHandler: feedline  # The runtime in containerd's configuration that uses the snapshotter.

resources:
  keeper: {}  # Its replacement starts beside it. With a request, that would evict other Pods from a full node.
  driver:
    requests: {cpu: 100m, memory: 640Mi}
  controller:
    requests: {cpu: 10m, memory: 64Mi}
  etcd:
    requests: {cpu: 10m, memory: 64Mi}
