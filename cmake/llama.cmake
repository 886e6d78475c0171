# The target `llama`: libllama and libmtmd from the environment, or from where REPRISE_LLAMA says.
set(REPRISE_LLAMA "" CACHE PATH "The install prefix of a llama.cpp to use in place of our build")

if(REPRISE_LLAMA)
  set(where PATHS ${REPRISE_LLAMA} PATH_SUFFIXES include lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE}
            NO_DEFAULT_PATH)
endif()

# Nothing is cached, so that changing the prefix takes effect.
add_library(llama INTERFACE)
foreach(name llama mtmd ggml ggml-base)
  find_library(${name}_file ${name} ${where} NO_CACHE)
  if(NOT ${name}_file)
    message(FATAL_ERROR "There is no shared lib${name} in ${REPRISE_LLAMA}; see docs/engines.md")
  endif()
  target_link_libraries(llama INTERFACE ${${name}_file})
endforeach()
find_path(llama_include llama.h ${where} NO_CACHE REQUIRED)
cmake_path(GET llama_file PARENT_PATH llama_folder)
# Only the headers of llama.cpp are taken, since a prefix such as /usr has many others.
file(GLOB llama_headers ${llama_include}/llama*.h ${llama_include}/ggml*.h ${llama_include}/gguf.h
     ${llama_include}/mtmd.h)

if(REPRISE_LLAMA)
  # These must come before the environment's own folders, which have our build.
  set(headers ${PROJECT_BINARY_DIR}/llama-include)
  file(REMOVE_RECURSE ${headers})
  file(COPY ${llama_headers} DESTINATION ${headers})
  target_include_directories(llama INTERFACE ${headers})
  add_link_options(LINKER:-rpath,${llama_folder})
  set(own_llama_folder ${llama_folder})
endif()
