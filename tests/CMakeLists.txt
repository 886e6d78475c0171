find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Test code spends its time in the compiler, so it is not optimised.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(reprise_test_support STATIC ${support_sources})
target_compile_options(reprise_test_support PRIVATE -O2)  # It writes whole models.
target_include_directories(reprise_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(reprise_test_support PUBLIC reprise_runtime reprise_prompt)
target_compile_definitions(reprise_test_support PRIVATE
                           REPRISE_EMULATOR="${PROJECT_BINARY_DIR}/emulator/libcuda.so.1"
                           REPRISE_TEMPLATES="${PROJECT_SOURCE_DIR}/.env/build/src/llama.cpp/models/templates")

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB cache_test_sources CONFIGURE_DEPENDS cache/*_test.cpp)
list(REMOVE_ITEM test_sources ${cache_test_sources})
if(REPRISE_CUDA)
  add_subdirectory(emulator)
  add_dependencies(reprise_test_support reprise_emulator)
  target_link_libraries(reprise_test_support PUBLIC reprise_kernels)
  target_compile_definitions(reprise_test_support PUBLIC REPRISE_CUDA)
else()
  message(WARNING "There is no ptxas, so the cuda engine is neither built nor tested")
  list(FILTER test_sources EXCLUDE REGEX /engine/cuda/)
endif()
add_executable(reprise_tests ${test_sources})
target_link_libraries(reprise_tests PRIVATE reprise_test_support reprise_bench reprise_gateway)

# The cache lends raw pages between threads, so its tests run under sanitizers in every build.
get_target_property(cache_sources reprise_cache SOURCES)
add_library(reprise_sanitized_cache STATIC ${cache_sources})
set_target_properties(reprise_sanitized_cache PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(reprise_sanitized_cache PUBLIC reprise_base hiredis::hiredis spdlog::spdlog)
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(reprise_sanitized_cache PUBLIC ${sanitizers})
  target_link_options(reprise_sanitized_cache PUBLIC ${sanitizers})
endif()
add_executable(reprise_cache_tests ${cache_test_sources} support/slow_tier.cpp)
target_include_directories(reprise_cache_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(reprise_cache_tests PRIVATE reprise_sanitized_cache)

foreach(program reprise_tests reprise_cache_tests)
  target_link_libraries(${program} PRIVATE GTest::gmock GTest::gtest_main rapidcheck)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 TIMEOUT 600)
endforeach()

if(REPRISE_CUDA)
  # The emulated GPU then takes Hopper's kernels.
  gtest_discover_tests(reprise_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_PREFIX Hopper/
                       TEST_FILTER "*GpuProduct.*Bits*:*GpuHeads*:GpuWindows*:*OnTheGpu.Logits*"
                       PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 TIMEOUT 600
                       ENVIRONMENT_MODIFICATION EMULATED_GPU_CAPABILITY=set:90)
endif()

# Programs for the system tests and benchmarks.
foreach(tool fill_disk logits tiny_model)
  add_executable(reprise_${tool} tools/${tool}.cpp)
  target_link_libraries(reprise_${tool} PRIVATE reprise_test_support)
endforeach()
add_library(reprise_fake_clock MODULE tools/fake_clock.cpp)
target_compile_options(reprise_fake_clock PRIVATE -fno-sanitize=all)

# Only the preset `asan` has what it needs to link.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_executable(reprise_fuzz EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(reprise_fuzz PRIVATE reprise_test_support reprise_bench reprise_gateway spdlog::spdlog)
target_link_options(reprise_fuzz PRIVATE -fsanitize=fuzzer)
