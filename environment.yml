# What builds and runs reprise. `make` installs it in .env/build. scripts/setup adds the lines that
# start with `# cuda:` or `# vulkan:` where scripts/gpu names that back end.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=21.1
  - compiler-rt=21.1
  - cmake=4
  - ninja=1
  - pip  # It fetches sources.txt.
  - python=3.12
  - rust=1.95
  # cuda: cuda-nvcc=12.9
  # cuda: cuda-cudart-dev=12.9
  # cuda: cuda-nvml-dev=12.9
  # cuda: libcublas-dev=12.9
  # vulkan: libvulkan-headers=1.4
  # These go together: a newer glslang writes shaders that this spirv-tools cannot read.
  # vulkan: glslang=16.3
  # vulkan: shaderc=2026.2
  # vulkan: spirv-headers=1.4.350
  # vulkan: spirv-tools=2026.2

  - cli11=2
  - libboost-devel=1.91

  # Libraries that the program or its headers need, and that `make install` brings along.
  - fmt=12
  - libcurl=8
  - libhiredis=1.3
  - libhwy=1.4
  - libsqlite=3
  - libutf8proc=2
  - llvm-openmp>=21
  - nlohmann_json=3.12
  - openssl=3
  - prometheus-cpp=1.3
  - simdjson=4
  - spdlog=1.17
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1
  - zstd=1.5
  # cuda: cuda-cudart=12.9
  # cuda: libcublas=12.9
  # vulkan: libvulkan-loader=1.4

  - gtest=1.17
  - rapidcheck=2023.4.13
