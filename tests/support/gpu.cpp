#include "support/gpu.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"

#include "engine/layers/decoder.h"

namespace reprise::testing {

// The engine then finds this library by its name.
void load_gpu_driver() {
  if (std::getenv("REPRISE_TEST_GPU") == nullptr && dlopen(REPRISE_EMULATOR, RTLD_NOW) == nullptr)
    throw Error("the emulated GPU cannot be loaded: {}", dlerror());
}

std::unique_ptr<Engine> make_cuda_engine(const GgufFile& file, const EngineOptions& options,
                                         const cuda::Tuning& tuning) {
  load_gpu_driver();
  return cuda::make_engine(file, layers::spec_for(file, options), options, tuning);
}

}  // namespace reprise::testing
