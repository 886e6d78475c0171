#include "engine/cuda/driver.h"

#include <dlfcn.h>

#include "base/error.h"

namespace reprise::cuda {

Driver Driver::load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw Error("the cuda engine needs NVIDIA's driver: {}", dlerror());
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr)
      throw Error("NVIDIA's driver lacks {}; the cuda engine needs version 525 or later", name);
  };
  Driver driver;
#define REPRISE_TEXT(name) #name
#define REPRISE_FIND(name) find(driver.name, REPRISE_TEXT(name));
  REPRISE_DRIVER_FUNCTIONS(REPRISE_FIND)
#undef REPRISE_FIND
#undef REPRISE_TEXT
  return driver;
}

std::string Driver::explain(CUresult result, std::string_view action) const {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    return fmt::format(
        "the GPU ran out of memory while {}; stop what else uses it, or lower --gpu-memory",
        action);
  }
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return fmt::format("the GPU failed while {}: {} (CUDA error {})", action,
                     text != nullptr ? text : "an unknown error", static_cast<int>(result));
}

}  // namespace reprise::cuda
