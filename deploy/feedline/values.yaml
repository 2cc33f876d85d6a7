image:
  repository: feedline
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The nodes that get a cache. The controller runs on one of them.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists

# Folders on each node.
kubeletDir: /var/lib/kubelet
stateDir: /var/lib/feedline
cacheDir: /var/lib/feedline/cache  # Choose the fastest local disk.
otherCacheDirs: []  # One on each further disk. A change counts from a keeper's next start.

# Ports on each node's host network.
ports:
  peers: 9400
  flight: 9401
  etcdRelay: 9402  # On the loopback only.

# Flags of `feedline serve`, such as {cache-size: 2TB, memory: 2GiB}.
settings: {}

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

snapshotter:
  enabled: false
  socket: /run/feedline/snapshotter.sock
  runtimeHandler: feedline  # The runtime in containerd's configuration that uses the snapshotter.

resources:
  keeper:
    requests: {cpu: 10m, memory: 32Mi}
  driver:
    requests: {cpu: 100m, memory: 640Mi}
  controller:
    requests: {cpu: 10m, memory: 64Mi}
  etcd:
    requests: {cpu: 10m, memory: 64Mi}
