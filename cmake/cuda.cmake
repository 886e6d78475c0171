# The cuda engine's kernels, as the target `reprise_kernels`, if the environment has NVIDIA's
# assembler. clang makes PTX, from which ptxas makes code for each GPU that is named. A driver
# compiles the PTX itself for any other. Hopper's own kernels are a second module.
# The program links no library of NVIDIA's.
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
function(reprise_ptx architecture)
  set(ptx ${folder}/${architecture}.ptx)
  add_custom_command(
    OUTPUT ${ptx} DEPENDS ${source} DEPFILE ${ptx}.d
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -x cuda --cuda-device-only --offload-arch=sm_${architecture}
            --cuda-feature=+ptx80 -Wno-unknown-cuda-version -nocudainc -nocudalib -nobuiltininc
            -idirafter ${resources}/include -I${PROJECT_SOURCE_DIR}/src ${ARGN}
            -O3 -ffp-contract=off -fno-strict-aliasing -fno-slp-vectorize
            -Wall -Wextra -Wshadow $<$<BOOL:${REPRISE_WERROR}>:-Werror>
            -MD -MF ${ptx}.d -S ${source} -o ${ptx}
    COMMAND_EXPAND_LISTS)
endfunction()
reprise_ptx(80)
reprise_ptx(90)
reprise_ptx(90a -DREPRISE_HOPPER)

# The symbol `reprise_cuda_NAME`, with the PTX for the architectures in PTX, and code for those in CODE.
function(reprise_module name)
  cmake_parse_arguments(arg "" "" "PTX;CODE" ${ARGN})
  foreach(architecture IN LISTS arg_PTX)
    list(APPEND files ${folder}/${architecture}.ptx)
    list(APPEND images --image3=kind=ptx,sm=${architecture},file=${folder}/${architecture}.ptx)
  endforeach()
  foreach(architecture IN LISTS arg_CODE)
    if(architecture MATCHES "a$")
      set(ptx ${folder}/${architecture}.ptx)
    elseif(architecture LESS 90)
      set(ptx ${folder}/80.ptx)
    else()
      set(ptx ${folder}/90.ptx)
    endif()
    set(cubin ${folder}/${architecture}.cubin)
    add_custom_command(OUTPUT ${cubin} DEPENDS ${ptx}
                       COMMAND ${PTXAS} -arch=sm_${architecture} ${ptx} -o ${cubin})
    list(APPEND files ${cubin})
    list(APPEND images --image3=kind=elf,sm=${architecture},file=${cubin})
  endforeach()
  set(fatbin ${folder}/${name}.fatbin)
  add_custom_command(OUTPUT ${fatbin} DEPENDS ${files}
                     COMMAND ${FATBINARY} -64 --compress-all --create=${fatbin} ${images})
  file(CONFIGURE OUTPUT ${folder}/${name}.cpp CONTENT [[
asm(".section .rodata\n.balign 64\n.global reprise_cuda_@name@\n.hidden reprise_cuda_@name@\n"
    "reprise_cuda_@name@:\n.incbin \"@fatbin@\"\n.previous");
]])
  set_source_files_properties(${folder}/${name}.cpp PROPERTIES OBJECT_DEPENDS ${fatbin})
endfunction()
reprise_module(kernels PTX 80 90 CODE ${architectures})
reprise_module(hopper CODE 90a)

add_library(reprise_kernels STATIC ${folder}/kernels.cpp ${folder}/hopper.cpp)
set_target_properties(reprise_kernels PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(reprise_kernels SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
