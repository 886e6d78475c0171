# The cuda engine's kernels, as the target `reprise_kernels`, if the environment has NVIDIA's
# assembler. clang makes PTX, from which ptxas makes code for each GPU that is named. A driver
# compiles the PTX itself for any other. The program links no library of NVIDIA's.
find_program(PTXAS ptxas HINTS ${CUDAToolkit_ROOT}/bin)
find_program(FATBINARY fatbinary HINTS ${CUDAToolkit_ROOT}/bin)
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${CUDAToolkit_ROOT}
          PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include)
if(NOT (PTXAS AND FATBINARY AND CUDA_INCLUDE_DIR))
  return()
endif()
set(REPRISE_CUDA ON)

# The default is the GPUs that are present, as far as ptxas knows them, and always 8.0.
execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                OUTPUT_VARIABLE present ERROR_QUIET)
execute_process(COMMAND ${PTXAS} --help OUTPUT_VARIABLE ptxas_help)
execute_process(COMMAND ${PTXAS} --version OUTPUT_VARIABLE PTXAS_VERSION)
string(REPLACE "." "" present "${present}")
string(REGEX MATCHALL "[0-9]+" asked "80 ${present} $ENV{CUDAARCHS}")
list(REMOVE_DUPLICATES asked)
set(architectures "")
foreach(architecture IN LISTS asked)
  if(architecture GREATER_EQUAL 80 AND ptxas_help MATCHES "'sm_${architecture}'")
    list(APPEND architectures ${architecture})
  endif()
endforeach()

set(folder ${PROJECT_BINARY_DIR}/kernels)
file(MAKE_DIRECTORY ${folder})
set(source ${PROJECT_SOURCE_DIR}/src/engine/cuda/kernels/kernels.cu)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir OUTPUT_VARIABLE resources
                OUTPUT_STRIP_TRAILING_WHITESPACE)
# Without its built-in includes, clang also leaves out its wrappers of the standard headers, which
# would need the toolkit's.
add_custom_command(
  OUTPUT ${folder}/kernels.ptx DEPENDS ${source} DEPFILE ${folder}/kernels.d
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -x cuda --cuda-device-only --offload-arch=sm_80
          --cuda-feature=+ptx78 -Wno-unknown-cuda-version -nocudainc -nocudalib -nobuiltininc
          -idirafter ${resources}/include -I${PROJECT_SOURCE_DIR}/src
          -O3 -ffp-contract=off -fno-strict-aliasing -fno-slp-vectorize
          -Wall -Wextra -Wshadow $<$<BOOL:${REPRISE_WERROR}>:-Werror>
          -MD -MF ${folder}/kernels.d -S ${source} -o ${folder}/kernels.ptx
  COMMAND_EXPAND_LISTS)

set(cubins "")
set(images --image3=kind=ptx,sm=80,file=${folder}/kernels.ptx)
foreach(architecture IN LISTS architectures)
  set(cubin ${folder}/kernels_${architecture}.cubin)
  add_custom_command(OUTPUT ${cubin} DEPENDS ${folder}/kernels.ptx
                     COMMAND ${PTXAS} -arch=sm_${architecture} ${folder}/kernels.ptx -o ${cubin})
  list(APPEND cubins ${cubin})
  list(APPEND images --image3=kind=elf,sm=${architecture},file=${cubin})
endforeach()
add_custom_command(OUTPUT ${folder}/kernels.fatbin DEPENDS ${cubins}
                   COMMAND ${FATBINARY} -64 --compress-all --create=${folder}/kernels.fatbin ${images})

file(CONFIGURE OUTPUT ${folder}/embed.cpp CONTENT [[
asm(".section .rodata\n.balign 64\n.global reprise_cuda_kernels\n.hidden reprise_cuda_kernels\n"
    "reprise_cuda_kernels:\n.incbin \"@folder@/kernels.fatbin\"\n.previous");
]])
set_source_files_properties(${folder}/embed.cpp PROPERTIES OBJECT_DEPENDS ${folder}/kernels.fatbin)
add_library(reprise_kernels STATIC ${folder}/embed.cpp)
set_target_properties(reprise_kernels PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(reprise_kernels SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
