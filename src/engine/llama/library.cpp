#include "engine/llama/library.h"

#include <fmt/format.h>
#include <llama.h>

#include <vector>

#include "model/libllama.h"

namespace reprise::llama {
namespace {

std::vector<ggml_backend_dev_t> devices_of(enum ggml_backend_dev_type type) {
  std::vector<ggml_backend_dev_t> devices;
  for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    ggml_backend_dev_t device = ggml_backend_dev_get(index);
    if (ggml_backend_dev_type(device) == type) devices.push_back(device);
  }
  return devices;
}

Library discover() {
  start_libllama();
  Library library;
  // libllama uses integrated GPUs only where there is no other.
  std::vector<ggml_backend_dev_t> gpus = devices_of(GGML_BACKEND_DEVICE_TYPE_GPU);
  library.gpus_share_memory = gpus.empty();
  if (gpus.empty()) gpus = devices_of(GGML_BACKEND_DEVICE_TYPE_IGPU);
#ifdef __APPLE__
  library.gpus_share_memory = true;
#endif
  for (ggml_backend_dev_t gpu : gpus) {
    size_t free = 0;
    size_t total = 0;
    ggml_backend_dev_memory(gpu, &free, &total);
    library.free_gpu_bytes += free;
    library.gpus += fmt::format("{}{} {}", library.gpus.empty() ? "" : ", ",
                                ggml_backend_dev_name(gpu), ggml_backend_dev_description(gpu));
  }
  if (!gpus.empty()) {
    library.backend = ggml_backend_reg_name(ggml_backend_dev_backend_reg(gpus.front()));
    library.pinned_memory = ggml_backend_dev_host_buffer_type(gpus.front());
  }
  return library;
}

}  // namespace

const Library& Library::get() {
  static const Library library = discover();
  return library;
}

}  // namespace reprise::llama
