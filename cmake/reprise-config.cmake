# What find_package(reprise) reads. It gives the target reprise::reprise.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(nlohmann_json)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/targets.cmake)

cmake_path(SET reprise_prefix NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../..")

# Its headers include those of llama.cpp, and call into them.
find_library(reprise_llama_library llama PATHS "@own_llama_folder@" "${reprise_prefix}/lib"
             NO_DEFAULT_PATH REQUIRED)
find_library(reprise_ggml_library ggml-base PATHS "@own_llama_folder@" "${reprise_prefix}/lib"
             NO_DEFAULT_PATH REQUIRED)
target_include_directories(reprise::reprise INTERFACE "${reprise_prefix}/include")
target_link_libraries(reprise::reprise INTERFACE ${reprise_llama_library} ${reprise_ggml_library})

# It needs the C++ runtime that it was built with, which may be newer than the compiler's.
if(EXISTS "${reprise_prefix}/lib/libstdc++.so.6")
  target_link_libraries(reprise::reprise INTERFACE "${reprise_prefix}/lib/libstdc++.so.6")
endif()
