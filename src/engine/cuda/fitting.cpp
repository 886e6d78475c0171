#include "engine/cuda/fitting.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/size.h"

namespace reprise::cuda {
namespace {

// For graphs, and what else the driver takes as it goes. A small GPU leaves a sixteenth.
constexpr size_t kHeadroom = size_t{384} << 20U;

// What experts leave for pages, if the user does not say: a long conversation with its checkpoints.
size_t usual_cache_bytes(const Needs& needs, size_t step_tokens, size_t context) {
  EngineInfo info{.page = needs.layout.page(),
                  .checkpoint = needs.layout.checkpoint(),
                  .max_step_tokens = step_tokens};
  info.checkpoint.fixed_bytes = needs.spec.state_size() * sizeof(float);
  return (info.pages_to_reach(context) * info.page.bytes) + (4 * info.checkpoint.most_bytes());
}

Fit fit_with(Needs& needs, const DeviceInfo& device, size_t allowed, size_t most_working_bytes,
             const EngineOptions& options, size_t tokens) {
  constexpr size_t kFewestStepTokens = 256;
  constexpr size_t kUsualContext = 65536;
  const auto working_bytes = [&] {
    return Workspace(nullptr, device, needs, tokens).arena.device_bytes();
  };
  while (tokens > kFewestStepTokens && working_bytes() > most_working_bytes) tokens /= 2;
  if (options.longest_uncut > 0)
    tokens = std::max(tokens, std::bit_ceil(layers::least_step_tokens(options.longest_uncut)));
  const size_t working = working_bytes();
  const size_t left = allowed - std::min(allowed, working + std::min(kHeadroom, allowed / 16));

  const size_t context = options.context.value_or(std::min(kUsualContext, needs.spec.context));
  size_t cache = usual_cache_bytes(needs, tokens, context);
  if (!options.context) cache = std::min(cache, allowed / 4);
  cache = options.cache_vram_bytes.value_or(cache);
  // The running sequences' state takes up to a quarter of what the weights leave.
  const size_t state = needs.spec.state_size() * sizeof(float);
  const size_t kept = cache + std::clamp(cache / 3, state, layers::kMostSequences * state);
  needs.weights.place(options.cpu_moe ? 0 : left - std::min(left, kept));
  return {tokens, working, left};
}

}  // namespace

Fit fit(Needs& needs, const DeviceInfo& device, size_t free_bytes, const EngineOptions& options,
        size_t most_step_tokens) {
  const size_t allowed = std::min(free_bytes, options.gpu_bytes.value_or(SIZE_MAX));
  Fit result = fit_with(needs, device, allowed, allowed / 12, options, most_step_tokens);
  // Each step of a prefill then copies those experts, so longer steps are worth their room.
  if (needs.weights.host_expert_bytes() > 0)
    result = fit_with(needs, device, allowed, allowed / 6, options, most_step_tokens);

  const auto least = [&] {
    return needs.weights.device_bytes() + (needs.spec.state_size() * sizeof(float)) +
           usual_cache_bytes(needs, result.step_tokens, 1);
  };
  if (least() > result.bytes)
    result = fit_with(needs, device, allowed, 0, options, most_step_tokens);
  if (least() > result.bytes) {
    // With the headroom of that size, and a margin for rounding it.
    const size_t bytes = least() + result.working_bytes;
    const size_t needed = bytes + std::min(kHeadroom, bytes / 15) + (bytes / 20);
    throw Error(
        "the model needs {} of the GPU's memory, and only {} is {} more, use a smaller model, or "
        "use --engine llama with --gpu-layers",
        format_size(needed), format_size(allowed),
        allowed < free_bytes ? "allowed; allow" : "free; free");
  }
  return result;
}

}  // namespace reprise::cuda
