# build/emulator/libcuda.so.1, which runs the kernels' source on the CPU. With that folder in
# LD_LIBRARY_PATH, `--engine cuda` works without a GPU.
find_package(Boost CONFIG REQUIRED COMPONENTS context)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(reprise_emulator SHARED ${sources})
set_target_properties(reprise_emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
target_include_directories(reprise_emulator PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_include_directories(reprise_emulator SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_link_libraries(reprise_emulator PRIVATE Boost::context ${CMAKE_DL_LIBS})
# A GPU faults on a misaligned access. The other sanitizers cannot follow fibres. Unrolled kernels
# would only take longer to compile.
target_compile_options(reprise_emulator PRIVATE -O2 -march=native -fno-strict-aliasing
                       -fno-semantic-interposition -fvisibility-inlines-hidden
                       -fno-sanitize=all -fsanitize=alignment -fsanitize-trap=alignment
                       "SHELL:-mllvm -pragma-unroll-threshold=0" -Wno-pass-failed)
