// The cuda engine for tests. It runs on the emulator, or with REPRISE_TEST_GPU=1 on a real GPU.
#pragma once

#include <array>
#include <memory>
#include <ostream>

#include "engine/cuda/cuda_engine.h"
#include "engine/native/native_engine.h"

namespace reprise::testing {

/// Comes before any use of the device.
void load_gpu_driver();

/// Its steps are as short as the CPU's, and it takes a small model to fill the GPU.
std::unique_ptr<Engine> make_cuda_engine(const GgufFile& file, const EngineOptions& options = {},
                                         const cuda::Tuning& tuning = {256, 2});

struct OwnEngine {
  const char* name;
  std::unique_ptr<Engine> (*open)(const GgufFile& file);

  friend std::ostream& operator<<(std::ostream& out, const OwnEngine& engine) {
    return out << engine.name;
  }
};

/// Those of this build, with F16 pages.
constexpr std::array kOwnEngines = {
    OwnEngine{"Native",
              [](const GgufFile& file) { return native::make_engine(file, 2, GGML_TYPE_F16); }},
#ifdef REPRISE_CUDA
    OwnEngine{"Cuda", [](const GgufFile& file) { return make_cuda_engine(file); }},
#endif
};

}  // namespace reprise::testing
