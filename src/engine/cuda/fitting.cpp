#include "engine/cuda/fitting.h"

#include <algorithm>

#include "base/error.h"
#include "base/size.h"

namespace reprise::cuda {
namespace {

// What experts leave for pages, if the user does not say: a long conversation with its checkpoints.
size_t usual_cache_bytes(const Needs& needs, size_t step_tokens, size_t context) {
  EngineInfo info{.page = needs.layout.page(),
                  .checkpoint = needs.layout.checkpoint(),
                  .max_step_tokens = step_tokens};
  info.checkpoint.fixed_bytes = needs.spec.state_size() * sizeof(float);
  return (info.pages_to_reach(context) * info.page.bytes) + (4 * info.checkpoint.most_bytes());
}

}  // namespace

Fit fit(Needs& needs, const DeviceInfo& device, size_t free_bytes, const EngineOptions& options,
        size_t most_step_tokens) {
  constexpr size_t kFewestStepTokens = 256;
  constexpr size_t kUsualContext = 65536;
  // For graphs, the operands of guesses, and what the driver takes as it goes.
  constexpr size_t kHeadroom = size_t{384} << 20U;
  const size_t allowed = std::min(free_bytes, options.gpu_bytes.value_or(SIZE_MAX));

  const auto working_bytes = [&](size_t tokens) {
    return Workspace(nullptr, device, needs, tokens).arena.device_bytes();
  };
  size_t tokens = most_step_tokens;
  while (tokens > kFewestStepTokens && working_bytes(tokens) > allowed / 12) tokens /= 2;
  const size_t working = working_bytes(tokens) + std::min(kHeadroom, allowed / 16);
  const size_t left = allowed - std::min(allowed, working);

  const size_t context = options.context.value_or(std::min(kUsualContext, needs.spec.context));
  size_t cache = usual_cache_bytes(needs, tokens, context);
  if (!options.context) cache = std::min(cache, allowed / 4);
  cache = options.cache_vram_bytes.value_or(cache);
  // The running sequences' state takes up to a quarter of what the weights leave.
  const size_t state = needs.spec.state_size() * sizeof(float);
  const size_t states = std::clamp(cache / 3, state, layers::kMostSequences * state);
  // An allocation is rounded up to this.
  const size_t kept = cache + states + (size_t{2} << 20U);
  needs.weights.place(options.cpu_moe ? 0 : left - std::min(left, kept));

  const size_t weights = needs.weights.device_bytes();
  if (const size_t least = weights + state + usual_cache_bytes(needs, tokens, 1); least > left) {
    throw Error(
        "the model needs at least {} of the GPU's memory, and {} {}; use a smaller model, or "
        "--engine llama with --gpu-layers",
        format_size(least + working),
        allowed < free_bytes ? "--gpu-memory allows" : "it has free only", format_size(allowed));
  }
  return {tokens, left};
}

}  // namespace reprise::cuda
