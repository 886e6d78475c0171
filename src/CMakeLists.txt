# Each folder is one library, and links only the folders that it may include. scripts/lint holds
# the includes to the list that this writes.
file(WRITE ${PROJECT_BINARY_DIR}/includes.txt "")
function(reprise_library name)
  cmake_parse_arguments(arg "" "" "FOLDERS;PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /src/engine/cuda/)
  list(JOIN arg_FOLDERS " " folders)
  file(APPEND ${PROJECT_BINARY_DIR}/includes.txt "${name} ${name} ${folders}\n")
  list(TRANSFORM arg_FOLDERS PREPEND reprise_)
  add_library(reprise_${name} STATIC ${sources})
  target_include_directories(reprise_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(reprise_${name} PUBLIC ${arg_FOLDERS} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

reprise_library(base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                PRIVATE Boost::headers CURL::libcurl OpenSSL::Crypto simdjson::simdjson
                        SQLite3::SQLite3 utf8proc::utf8proc ${XXHASH_LIBRARY} ZLIB::ZLIB)
reprise_library(chat FOLDERS base)
reprise_library(cache FOLDERS base PRIVATE hiredis::hiredis spdlog::spdlog)
reprise_library(model FOLDERS base PUBLIC llama
                PRIVATE reprise_bridge spdlog::spdlog utf8proc::utf8proc)
reprise_library(engine FOLDERS base model PRIVATE hwy::hwy spdlog::spdlog ${CMAKE_DL_LIBS})
set(cuda_sources ${CMAKE_CURRENT_SOURCE_DIR}/engine/cuda/absent.cpp)
if(REPRISE_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS engine/cuda/*.cpp)
  list(FILTER cuda_sources EXCLUDE REGEX /absent.cpp$)
  target_link_libraries(reprise_engine PRIVATE reprise_kernels)
endif()
target_sources(reprise_engine PRIVATE ${cuda_sources})
reprise_library(runtime FOLDERS base cache model engine PRIVATE reprise_bridge spdlog::spdlog)
reprise_library(prompt FOLDERS base chat model)
reprise_library(compose FOLDERS base chat PRIVATE yaml-cpp::yaml-cpp)
reprise_library(protocol FOLDERS base chat)
reprise_library(insight FOLDERS base chat)
reprise_library(logs FOLDERS base chat protocol insight PRIVATE ZLIB::ZLIB zstd::libzstd_shared)
reprise_library(dashboard FOLDERS base chat insight)
reprise_library(store FOLDERS base chat cache PRIVATE spdlog::spdlog)
reprise_library(http FOLDERS base chat protocol PRIVATE Boost::headers spdlog::spdlog)
reprise_library(telemetry FOLDERS base chat cache insight store
                PRIVATE prometheus-cpp::core spdlog::spdlog)
reprise_library(semantic_cache FOLDERS base chat model engine protocol insight http telemetry
                PRIVATE spdlog::spdlog)
set(below_serving base chat cache model runtime prompt compose protocol insight store http telemetry
    semantic_cache)
reprise_library(serving FOLDERS ${below_serving} engine PRIVATE spdlog::spdlog)
reprise_library(routes FOLDERS ${below_serving} serving dashboard
                PRIVATE prometheus-cpp::core spdlog::spdlog)
reprise_library(gateway FOLDERS ${below_serving} serving PRIVATE spdlog::spdlog)
reprise_library(bench FOLDERS base cache chat model engine protocol semantic_cache logs
                PRIVATE hwy::hwy)

# Makes a text file the string literal that `#include <NAME.inc>` gives.
function(reprise_embed target path)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
reprise_embed(reprise_insight ${PRICE_LIST})
reprise_embed(reprise_insight insight/providers.json)
reprise_embed(reprise_protocol protocol/field_rules.json)
file(GLOB page_files CONFIGURE_DEPENDS dashboard/*.html dashboard/*.css dashboard/*.js)
foreach(file IN LISTS page_files)
  reprise_embed(reprise_dashboard ${file})
endforeach()

# Highway includes these files again for each instruction set.
set_source_files_properties(engine/native/kernels.cpp bench/machine.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Gives engine/build.cpp the macro REPRISE_<name>_BUILD: a digest of the compiler, of the libraries
# in USES, and of the files that the patterns in SOURCES match.
function(reprise_fingerprint name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  set(build "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${arg_USES}")
  foreach(pattern IN LISTS arg_SOURCES)
    file(GLOB_RECURSE files CONFIGURE_DEPENDS ${pattern})
    if(NOT files)
      message(FATAL_ERROR "No file matches ${pattern}, which is in the fingerprint ${name}")
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
    foreach(file IN LISTS files)
      file(SHA256 ${file} digest)
      string(SHA256 build "${build} ${digest}")
    endforeach()
  endforeach()
  set_property(SOURCE engine/build.cpp APPEND PROPERTY
               COMPILE_DEFINITIONS REPRISE_${name}_BUILD="${build}")
endfunction()
reprise_fingerprint(NATIVE SOURCES engine/arch/* engine/layers/* engine/native/* engine/quants/*
                    USES ${hwy_VERSION})
reprise_fingerprint(CUDA SOURCES engine/arch/* engine/layers/* engine/cuda/* engine/quants/*
                    USES "${PTXAS_VERSION}")
reprise_fingerprint(LLAMA SOURCES engine/llama/*)
reprise_fingerprint(VISION SOURCES engine/vision_tower.* ../bridge/Cargo.toml ../bridge/src/picture.rs)
reprise_fingerprint(PACKING SOURCES engine/native/packing.* engine/native/weight_image.*
                                    engine/quants/* model/tensor.*)
set_source_files_properties(engine/build.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_compile_definitions(reprise_base PUBLIC REPRISE_VERSION="${PROJECT_VERSION}")
target_include_directories(reprise_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_include_directories(reprise_semantic_cache SYSTEM PRIVATE ${HNSWLIB_INCLUDE_DIR})

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(reprise ${cli_sources})
target_link_libraries(reprise PRIVATE reprise_routes reprise_gateway reprise_bench CLI11::CLI11 spdlog::spdlog)
