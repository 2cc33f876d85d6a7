# With Go, `./dev` builds the etcd of the image and of the lab. conda-forge has only an old one.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - go-nocgo=1.26.3
