# NVIDIA's assembler, and the header of its driver. On Linux, `make` installs them in .env/cuda. They
# are apart from the build's environment, whose C++ library they would hold back.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-cudart-dev=12.9
  - cuda-nvcc-tools=12.9
