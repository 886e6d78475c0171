#include "engine/llama/tuning.h"

#include <algorithm>

namespace reprise::llama {
namespace {

KeepIdle keep_idle_on(std::string_view backend, std::string_view log, ggml_type kv_type) {
  // libllama has no call that tells this. The CPU, Metal, and CUDA from Turing on can do it.
  if (log.find("Flash Attention over K/V rows enabled") != std::string_view::npos) {
    // A GPU first widens quantised cells, and does that to all of them.
    const bool widens = !backend.empty() && ggml_is_quantized(kv_type);
    return widens ? KeepIdle::kUntilAnotherRuns : KeepIdle::kAlways;
  }
  // Vulkan's shaders skip a block that is all masked. The kernels of ROCm compute it.
  const bool skips =
      backend == "Vulkan" && log.find("Flash Attention enabled") != std::string_view::npos;
  return skips ? KeepIdle::kUntilOneStartsAlone : KeepIdle::kUntilAnotherRuns;
}

}  // namespace

Tuning Tuning::choose(std::string_view backend, std::string_view log, ggml_type kv_type,
                      size_t threads) {
  constexpr size_t kMostCopyThreads = 8;
  return {
      .keep_idle = keep_idle_on(backend, log, kv_type),
      // A CPU has no thread to spare, and loads a page with one copy where bulk takes two.
      .copy_threads = backend.empty() ? 0 : std::clamp<size_t>(threads, 1, kMostCopyThreads),
      // CUDA's kernel for many small copies runs only on memory that ggml pins by itself.
      .gathers_unpinned = backend == "CUDA",
  };
}

}  // namespace reprise::llama
