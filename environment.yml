# What builds and runs reprise. `make` installs it in .env/build.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=21.1
  - compiler-rt=21.1
  - cmake=4
  - ninja=1
  - pip  # It fetches hnswlib.
  - python=3.12
  - rust=1.95

  - cli11=2
  - cpp-httplib=0.43

  # Libraries that the program or its headers need, and that `make install` brings along.
  - fmt=12
  - libcurl=8
  - libhiredis=1.3
  - libhwy=1.4
  - libsqlite=3
  - libutf8proc=2
  - llama.cpp=9222  # scripts/setup chooses the build.
  - nlohmann_json=3.12
  - openssl=3
  - prometheus-cpp=1.3
  - simdjson=4
  - spdlog=1.17
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1

  - gtest=1.17
  - rapidcheck=2023.4.13
