cmake_minimum_required(VERSION 3.28)
project(reprise VERSION 0.1.0 LANGUAGES CXX)

option(REPRISE_TESTS "Build the tests" ON)
option(REPRISE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of the compiler's time goes into library headers, so it reads several files as one.
option(CMAKE_UNITY_BUILD "Compile sources in batches" ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${REPRISE_WERROR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Bit-identical results need every fused multiply-add to be one that the source writes out.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)

find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(hiredis REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(simdjson REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(Threads REQUIRED)
find_package(utf8proc REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(HNSWLIB_INCLUDE_DIR hnswlib/hnswlib.h REQUIRED)
include(cmake/llama.cmake)
# The header alone: cpp-httplib's own target turns on TLS and compression, which we do not serve.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

add_subdirectory(bridge)
add_subdirectory(src)

if(REPRISE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
