// What the libllama that we are linked with can do on this machine.
#pragma once

#include <ggml-backend.h>

#include <cstddef>
#include <string>

namespace reprise::llama {

struct Library {
  /// Looks for devices on the first call.
  static const Library& get();

  /// The GPUs that a model is spread over, or empty.
  std::string gpus;
  size_t free_gpu_bytes = 0;
  /// Their memory is main memory, as with Apple's and other integrated GPUs.
  bool gpus_share_memory = false;
  /// ggml's name for the first one's back end, and the main memory that it reaches by DMA, if any.
  std::string backend;
  ggml_backend_buffer_type_t pinned_memory = nullptr;
};

}  // namespace reprise::llama
