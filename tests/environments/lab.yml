# The programs of `./dev lab`. With Go, `./dev` adds containerd.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cni-plugins=1.3.0
  - coredns=1.8.4
  - go-nocgo=1.26.3
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - kubernetes-node=1.34.3
  - kubernetes-server=1.34.3
  - runc=1.4.1
