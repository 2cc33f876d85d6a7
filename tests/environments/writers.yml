# Libraries that write checkpoints and tables. They want other versions of the clients' packages.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13.16
  - pip
  - pip:
      - deltalake==1.8.0
      - jax==0.12.2
      - orbax-checkpoint==0.12.13
      - pyarrow==23.0.1
      - pylance==15.0.0
      - zarr==3.5.0
