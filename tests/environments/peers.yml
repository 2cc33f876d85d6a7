# The tools that `./dev bench` compares with and measures with. `./dev` adds gcsfuse with Go, and others from PyPI.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - etcd=3.4.16
  - fio=3.41
  - go-nocgo=1.26.3
  - nginx=1.31.1
  - rclone=1.73.3
  - s3fs-fuse=1.97
  - s5cmd=2.3.0
  - strace=7.2
  - wrk=4.2.0
