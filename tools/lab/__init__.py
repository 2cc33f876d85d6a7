"""A Kubernetes cluster for tests, in private namespaces of this machine with no route out.

The first node also runs the control plane, the registry, the DNS server and the caller's command. The other
nodes are nested in it, and joined to it by a bridge. Each node has its own kubelet and containerd. There is
no kube-proxy, so only headless Services and `kubernetes` can be reached.
"""
