# What `./dev package` works with, and what it adds to the image.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11.17 # The oldest that the wheel is for, and so the one that tests it.
  - ca-certificates
  - patchelf=0.19.2
  - setuptools=84.0.0
