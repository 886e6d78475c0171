#include "engine/cuda/workspace.h"

#include <algorithm>

namespace reprise::cuda {
namespace {

// A row for each reply, and some for draft tokens.
constexpr size_t kUsualOutputs = layers::kMostSequences + 16;

// An upload may take twice its size, and attention is planned again once tokens have left.
size_t step_data_bytes(const DeviceInfo& device, const Needs& needs, size_t most_tokens) {
  constexpr size_t kForEachToken = 128;
  constexpr size_t kForSnapshots = size_t{1} << 20U;
  size_t bytes = (most_tokens * kForEachToken) +
                 (needs.spec.ngrams.heads.size() *
                  std::max(most_tokens * sizeof(Token), Recorder::kLeastUpload));
  for (const layers::KvGroup& group : {needs.layout.full, needs.layout.sliding}) {
    if (group.layers > 0)
      bytes += 2 * Attention::plan_bytes(device, group, most_tokens, needs.spec.context);
  }
  return (2 * bytes) + kForSnapshots;
}

size_t latent_heads(const Needs& needs) {
  return needs.layout.full.is_latent ? needs.layout.full.heads : 0;
}

size_t most_product_rows(const Needs& needs, size_t most_tokens) {
  return most_tokens * std::max({needs.spec.experts.active, latent_heads(needs), size_t{1}});
}

size_t most_product_halves(const Needs& needs, size_t most_tokens) {
  const arch::ExpertSpec& experts = needs.spec.experts;
  const arch::LatentSpec& latent = needs.spec.attention.latent;
  return most_tokens *
         std::max({needs.weights.most_columns(),
                   experts.active * round_up(experts.intermediate_size, kChunkColumns),
                   latent_heads(needs) *
                       round_up(std::max(latent.kv_rank, latent.key_size), kChunkColumns)});
}

}  // namespace

Workspace::Workspace(Device* device, const DeviceInfo& info, const Needs& needs, size_t most_tokens)
    : arena(device),
      recorder(arena, info, step_data_bytes(info, needs, most_tokens)),
      products(arena, recorder, info, most_product_rows(needs, most_tokens),
               most_product_halves(needs, most_tokens)),
      recurrence(arena, recorder, needs.spec, needs.layout.page().bytes, needs.draft_tokens),
      sampler(arena, needs.vocabulary, info.processors) {
  const auto& [full_group, sliding_group] = needs.layout;
  if (full_group.layers > 0)
    full.emplace(arena, recorder, info, full_group, most_tokens, needs.spec.context);
  if (sliding_group.layers > 0)
    sliding.emplace(arena, recorder, info, sliding_group, most_tokens, needs.spec.context);
  if (needs.spec.experts.count > 0)
    experts.emplace(arena, recorder, products, needs.weights, needs.spec, most_tokens);
  for (const auto [columns, kind] : needs.buffers) {
    // A product writes whole panels.
    const size_t stride = round_up(columns, kPanelRows);
    const size_t count = kind == layers::BufferRows::kOutputs ? kUsualOutputs : most_tokens;
    buffers_.push_back({{arena.take<float>(count * stride), static_cast<int64_t>(stride)}, count});
  }
}

Rows Workspace::rows(layers::Tensor tensor) {
  Buffer& buffer = buffers_[tensor.buffer];
  if (const size_t count = recorder.rows(); count > buffer.capacity) {
    buffer.grown = Device::get().allocate(count * buffer.rows.stride * sizeof(float));
    buffer.rows.first = reinterpret_cast<float*>(buffer.grown.get());
    buffer.capacity = count;
  }
  return {buffer.rows.first + tensor.offset, buffer.rows.stride};
}

}  // namespace reprise::cuda
