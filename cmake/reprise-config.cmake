# What find_package(reprise) reads. It gives the target reprise::reprise.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(nlohmann_json)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/targets.cmake)

# Its headers include those of llama.cpp, and call into them.
find_path(reprise_llama_include llama.h REQUIRED)
find_library(reprise_llama_library llama REQUIRED)
find_library(reprise_ggml_library ggml-base REQUIRED)
target_include_directories(reprise::reprise INTERFACE ${reprise_llama_include})
target_link_libraries(reprise::reprise INTERFACE ${reprise_llama_library} ${reprise_ggml_library})

# It needs the C++ runtime that it was built with, which may be newer than the compiler's.
cmake_path(GET reprise_llama_library PARENT_PATH reprise_libraries)
if(EXISTS ${reprise_libraries}/libstdc++.so.6)
  target_link_libraries(reprise::reprise INTERFACE ${reprise_libraries}/libstdc++.so.6)
endif()
