#include "engine/layers/kv_layout.h"

#include <algorithm>

#include "base/error.h"

namespace reprise::layers {
namespace {

void need_multiple(const char* what, size_t size, size_t unit) {
  if (size % unit != 0)
    throw Error("unsupported shape: {} is {}, and must be a multiple of {}", what, size, unit);
}

void check_shape(const arch::ModelSpec& spec) {
  constexpr size_t kPanel = 2 * kSizeUnit;
  need_multiple("the width", spec.hidden_size, spec.experts.count > 0 ? kPanel : kSizeUnit);
  for (const arch::LayerSpec& layer : spec.layers)
    need_multiple("the feed-forward's width", layer.intermediate_size, kSizeUnit);
  need_multiple("the width of a layer's embedding", spec.layer_input_size, kSizeUnit);
  need_multiple("an expert's width", spec.experts.intermediate_size, kPanel);
  need_multiple("the shared expert's width", spec.experts.shared_intermediate_size, kSizeUnit);
  need_multiple("the size of a recurrent key", spec.linear.key_size, kSizeUnit);
  need_multiple("the size of a recurrent value", spec.linear.value_size, kPanel);
  need_multiple("the experts' latent", spec.experts.latent_size, kPanel);
  need_multiple("the rank of a hyper-connection", spec.connection_rank, kSizeUnit);
  need_multiple("the size of an n-gram's embedding", spec.ngrams.head_size, kSizeUnit);
  const arch::AttentionSpec& attention = spec.attention;
  need_multiple("the rank of the queries", attention.latent.query_rank, kSizeUnit);
  need_multiple("the size of a latent", attention.latent.kv_rank, kPanel);
  need_multiple("the size of a key", attention.latent.key_size, kSizeUnit);
  need_multiple("the size of a value", attention.latent.value_size, kPanel);
  need_multiple("the size of an index key", attention.indexer.head_size, kSizeUnit);
  if (attention.indexer.head_size > 0)
    need_multiple("the rotated part of a head", attention.rope.size(), kSizeUnit);
  if (attention.indexer.head_size > kMaxHeadSize)
    throw Error("unsupported shape: an index key is larger than {}", kMaxHeadSize);
}

KvGroup group_of(const arch::AttentionSpec& spec, size_t layers, ggml_type type) {
  need_multiple("the size of a head", spec.head_size, kSizeUnit);
  if (spec.head_size > kMaxHeadSize)
    throw Error("unsupported shape: a head is larger than {}", kMaxHeadSize);
  if (type == GGML_TYPE_Q8_0 && spec.head_size % (2 * kSizeUnit) != 0) {
    throw Error("--kv-type {} needs a head size that is a multiple of {}, and this model has {}",
                ggml_type_name(type), 2 * kSizeUnit, spec.head_size);
  }
  return {.layers = layers,
          .heads = spec.heads,
          .kv_heads = spec.kv_heads,
          .head_size = spec.head_size,
          .type = type,
          .window = spec.window,
          .is_always_causal = spec.is_always_causal,
          .is_latent = spec.latent.kv_rank > 0,
          .indexer = spec.indexer};
}

}  // namespace

KvLayout KvLayout::of(const arch::ModelSpec& spec, ggml_type type) {
  check_shape(spec);
  KvLayout layout{group_of(spec.attention, spec.kv_layers(false), type),
                  group_of(spec.sliding, spec.kv_layers(true), type)};
  KvGroup& sliding = layout.sliding;
  if (sliding.layers == 0) return layout;
  // A page may be a little larger than the full layers need, if that saves a page in each block.
  const size_t most = layout.full.block_bytes() * 33 / 32;
  sliding.block_pages =
      ceil_div(sliding.layers * sliding.kv_heads, std::max<size_t>(most / sliding.head_bytes(), 1));
  return layout;
}

PageShape KvLayout::page() const {
  const size_t bytes = std::max(full.block_bytes(), sliding.page_heads() * sliding.head_bytes());
  // Where no layer attends, pages hold only checkpoints.
  constexpr size_t kForCheckpoints = size_t{64} << 10U;
  return {kPageTokens, bytes > 0 ? bytes : kForCheckpoints};
}

CheckpointShape KvLayout::checkpoint() const {
  if (sliding.layers == 0) return {};
  return {.window = sliding.window,
          .window_token_bytes = sliding.block_pages * page().bytes / kPageTokens,
          .block_pages = sliding.block_pages,
          .block_tokens = kPageTokens};
}

}  // namespace reprise::layers
