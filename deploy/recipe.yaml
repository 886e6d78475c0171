# From the checkout's root: rattler-build build --recipe deploy/recipe.yaml
# The versions are those of environment.yml.
package:
  name: reprise
  version: 0.1.0

source:
  path: ..

build:
  script:
    # pip is let loose to fetch sources.txt.
    - unset PIP_NO_INDEX PIP_NO_BUILD_ISOLATION PIP_NO_DEPENDENCIES
    - scripts/fetch-sources "$PWD/sources"
    # The package is for other machines, whatever GPU this one has.
    - if: linux
      then: export REPRISE_GPU=vulkan
    # NVIDIA's tools get an environment of their own, as in a clone.
    - if: linux
      then: scripts/setup src/engine/cuda/environment.yml "$PWD/sources/cuda"
    - scripts/build-llama sources/src/llama.cpp "$PREFIX"
    - >-
      cmake -G Ninja -B package -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=clang++
      -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_INSTALL_PREFIX="$PREFIX" -DREPRISE_TESTS=OFF
      -DCUDAToolkit_ROOT="$PWD/sources/cuda"
      -DHNSWLIB_INCLUDE_DIR="$PWD/sources/include" -DPRICE_LIST="$PWD/sources/share/prices.json"
    - cmake --build package --target install --parallel "$CPU_COUNT"

requirements:
  build:
    - clangxx 21.1.*
    - cmake 4.*
    - ninja 1.*
    - pip
    - python 3.12.*
    - rust 1.95.*
    - if: linux
      then: [glslang 16.3.*, micromamba, patchelf, shaderc 2026.2.*, spirv-tools 2026.2.*]
  host:
    - cli11 2.*
    - fmt 12.*
    - libboost-devel 1.91.*
    - libcurl 8.*
    - libhiredis 1.3.*
    - libhwy 1.4.*
    - libsqlite 3.*
    - libutf8proc 2.*
    - if: linux
      then: [libvulkan-headers 1.4.*, libvulkan-loader 1.4.*, spirv-headers 1.4.*]
    - llvm-openmp >=21
    - nlohmann_json 3.12.*
    - openssl 3.*
    - prometheus-cpp 1.3.*
    - simdjson 4.*
    - spdlog 1.17.*
    - xxhash 0.8.*
    - yaml-cpp 0.8.*
    - zlib 1.*
    - zstd 1.5.*
  run:
    - if: linux
      then: [libgcc, libstdcxx]
    - llvm-openmp >=21
    - nlohmann_json 3.12.*
  ignore_run_exports:
    from_package: [libboost-devel]  # Only its headers are used.
  run_constraints:
    - llama.cpp <0a0  # It has libraries of the same names.

tests:
  - script:
      - reprise --version
  - package_contents:
      files:
        - lib/cmake/reprise/reprise-config.cmake
        - share/bash-completion/completions/reprise

about:
  summary: An LLM server for agents, built around its prompt cache
  license: MIT
  license_file: LICENSE
