#include "engine/llama/placement.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/size.h"

namespace reprise::llama {
namespace {

// A model with a short context still gets room for several requests.
constexpr size_t kLeastDefaultCells = 32768;
constexpr size_t kLeastContext = 512;
constexpr size_t kCellStep = 256;

size_t memory_bytes(const Footprint& model, size_t cells, size_t sequences) {
  const CheckpointShape& state = model.checkpoint;
  // One more sequence is the spare through which pages pass.
  const size_t sliding_cells =
      std::min(cells, (state.window * (sequences + 1)) + kStepTokens + kCellStep);
  return (cells * model.token_bytes) + (sliding_cells * state.window_token_bytes) +
         ((sequences + 1) * state.fixed_bytes);
}

// A step's activations, and its attention mask in F32 and F16.
size_t working_bytes(const Footprint& model, size_t cells) {
  const bool attends = model.token_bytes + model.checkpoint.window > 0;
  return kStepTokens * ((4 * model.working_values) + (attends ? 6 * cells : 0));
}

}  // namespace

Placement Placement::choose(const Footprint& model, const EngineOptions& options,
                            const Library& library, size_t memory) {
  check_context(options.context, model.max_context);
  const size_t layers = model.layers + 1;
  const size_t gpu_layers =
      library.gpus.empty() ? 0 : std::min(options.gpu_layers.value_or(layers), layers);
  const size_t host_memory = memory - std::min(memory, options.cache_bytes.value_or(0));
  const auto on_gpu = [&](size_t bytes) { return bytes * gpu_layers / layers; };
  const auto on_host = [&](size_t bytes) {
    return library.gpus_share_memory ? bytes : bytes - on_gpu(bytes);
  };
  const auto state_bytes = [&](size_t cells, size_t sequences) {
    return memory_bytes(model, cells, sequences) + working_bytes(model, cells);
  };
  const auto fits_gpu = [&](size_t state) {
    return on_gpu(model.weight_bytes + state) <= library.free_gpu_bytes / 20 * 19;
  };
  const auto fits = [&](size_t state) {
    return fits_gpu(state) && on_host(model.weight_bytes + state) <= host_memory;
  };
  // Unasked, the context takes no more of main memory than the cache does.
  const auto is_modest = [&](size_t state) {
    return fits_gpu(state) && on_host(state) <= memory / 4 &&
           on_host(model.weight_bytes + (2 * state)) <= host_memory;
  };

  const size_t least = options.context.value_or(std::min(kLeastContext, model.max_context));
  if (const size_t state = state_bytes(least, 1); !fits(state)) {
    const bool gpu_is_short = !fits_gpu(state);
    std::string advice = gpu_is_short ? "lower --gpu-layers, " : "";
    if (!gpu_is_short && options.cache_bytes) advice += "lower --cache-ram, ";
    if (options.context) advice += "lower --ctx-size, ";
    throw Error(
        "the model does not fit: its weights take {}, and a context of {} tokens with its working "
        "memory {}; there is "
        "{} of {}; {}"
        "try --kv-type q8_0, or use a smaller model",
        format_size(model.weight_bytes), least, format_size(state),
        format_size(gpu_is_short ? library.free_gpu_bytes : host_memory),
        gpu_is_short ? "free GPU memory"
                     : fmt::format("the {} of memory left for them", format_size(memory)),
        advice);
  }

  // Each sequence's own state is allocated whether it runs or not, so heavy ones are few.
  size_t sequences = model.checkpoint.needed() ? 8 : 32;
  while (sequences > 1 &&
         !is_modest(state_bytes(least, sequences) + (sequences * model.checkpoint.most_bytes()))) {
    sequences /= 2;
  }
  size_t cells = options.context.value_or(std::max(model.max_context, kLeastDefaultCells));
  while (cells > least && !is_modest(state_bytes(cells, sequences))) {
    cells = std::max(least, (cells - 1) / kCellStep * kCellStep);
  }
  return {
      .gpu_layers = gpu_layers,
      .context = std::min(cells, model.max_context),
      .cells = cells,
      .sequences = sequences,
      .context_bytes = memory_bytes(model, cells, sequences),
      .host_bytes = on_host(model.weight_bytes + state_bytes(cells, sequences)),
  };
}

}  // namespace reprise::llama
