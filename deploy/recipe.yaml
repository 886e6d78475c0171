# From the checkout's root: rattler-build build --recipe deploy/recipe.yaml
# The versions are those of environment.yml.
package:
  name: reprise
  version: 0.1.0

source:
  path: ..

build:
  script:
    # conda-forge's hnswlib has no headers, so pip is let loose to fetch its source.
    - unset PIP_NO_INDEX PIP_NO_BUILD_ISOLATION PIP_NO_DEPENDENCIES
    - pip download --quiet --no-deps --no-binary hnswlib hnswlib==0.8.0
    - tar -xzf hnswlib-0.8.0.tar.gz
    - >-
      cmake -G Ninja -B package -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=clang++
      -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_INSTALL_PREFIX="$PREFIX" -DREPRISE_TESTS=OFF
      -DHNSWLIB_INCLUDE_DIR="$PWD/hnswlib-0.8.0"
    - cmake --build package --target install --parallel "$CPU_COUNT"

requirements:
  build:
    - clangxx 21.1.*
    - cmake 4.*
    - ninja 1.*
    - pip
    - python 3.12.*
    - rust 1.95.*
  host:
    - cli11 2.*
    - cpp-httplib 0.43.*
    - fmt 12.*
    - libcurl 8.*
    - libhiredis 1.3.*
    - libhwy 1.4.*
    - libsqlite 3.*
    - libutf8proc 2.*
    - if: linux
      then: llama.cpp 9222.* cpu*
      else: llama.cpp 9222.*
    - nlohmann_json 3.12.*
    - openssl 3.*
    - prometheus-cpp 1.3.*
    - simdjson 4.*
    - spdlog 1.17.*
    - xxhash 0.8.*
    - yaml-cpp 0.8.*
    - zlib 1.*
  run:
    - if: linux
      then: [libgcc, libstdcxx]
    - llama.cpp 9222.*
    - nlohmann_json 3.12.*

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
