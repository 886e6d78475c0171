#pragma once

#include <ggml.h>

#include <algorithm>
#include <cstddef>

#include "base/tokens.h"
#include "engine/arch/spec.h"
#include "engine/layers/backend.h"

namespace reprise::layers {

/// Every back end relies on a model's sizes being multiples of this, and some of twice this.
constexpr size_t kSizeUnit = 16;
constexpr size_t kMaxHeadSize = 1024;
constexpr size_t kPageTokens = 64;
constexpr size_t kPageIndexKeys = kPageTokens / arch::IndexerSpec::kBlockTokens;

/// Where the scales of a head's keys start, and likewise those of its values.
constexpr size_t scales_offset(ggml_type type, size_t head_size) {
  return kPageTokens * head_size * (type == GGML_TYPE_Q8_0 ? 1 : 2);
}

/// The size of a head's keys with their scales, and likewise of its values.
constexpr size_t part_bytes(ggml_type type, size_t head_size) {
  return scales_offset(type, head_size) + (type == GGML_TYPE_F16 ? 0 : kPageTokens * sizeof(float));
}

/// Attention layers of one shape, and where their heads lie. A block of `block_pages` pages holds
/// them for `kPageTokens` positions, and no head crosses from one page into the next.
struct KvGroup {
  /// What a token sees: the positions from `begin` to before `end`.
  struct View {
    PageTable pages;
    size_t begin = 0;
    size_t end = 0;
  };

  View view_of(const StepToken& token) const {
    const size_t own_end = token.place.position + 1;
    return {window > 0 ? token.window_pages : token.place.pages,
            window > 0 ? own_end - std::min(own_end, window) : 0,
            is_always_causal ? own_end : token.horizon + 1};
  }

  /// How many positions a token attends to at most, if it sees so many.
  size_t attended(size_t end) const {
    constexpr size_t kBlock = arch::IndexerSpec::kBlockTokens;
    return is_sparse() ? std::min(end, (indexer.blocks * kBlock) + (end % kBlock)) : end;
  }
  bool is_sparse() const { return indexer.head_size > 0; }

  /// A KV head's share of a block: its keys, and then its values unless they are the same.
  size_t parts() const { return is_latent ? 1 : 2; }
  size_t head_bytes() const { return parts() * part_bytes(type, head_size); }
  /// A layer's index keys come after all heads. They are F16, and go dimension by dimension, with a
  /// number for each of the indexer's blocks.
  size_t index_offset(size_t layer) const {
    return (layers * kv_heads * head_bytes()) + (layer * indexer.head_size * kPageIndexKeys * 2);
  }
  size_t block_bytes() const { return index_offset(layers); }
  size_t page_heads() const { return ceil_div(layers * kv_heads, block_pages); }
  /// The last pages of a block may have fewer.
  size_t heads_in_page(size_t index) const {
    const size_t all = layers * kv_heads;
    return std::min(page_heads(), all - std::min(all, index * page_heads()));
  }

  size_t layers = 0;
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  /// I16, F16 or Q8_0.
  ggml_type type = GGML_TYPE_F16;
  /// These are as in `AttentionSpec`.
  size_t window = 0;
  bool is_always_causal = false;
  size_t block_pages = 1;
  bool is_latent = false;
  arch::IndexerSpec indexer;
};

/// How a model's keys and values lie in the cache's pages, which are all of one size.
struct KvLayout {
  /// Throws Error if no back end can run a model of this shape with such pages.
  static KvLayout of(const arch::ModelSpec& spec, ggml_type type);

  PageShape page() const;
  /// The checkpoint's sliding window. The caller adds recurrent state.
  CheckpointShape checkpoint() const;

  /// The layers that see all positions. Each of their blocks is a page of the prefix tree.
  KvGroup full;
  KvGroup sliding;
};

}  // namespace reprise::layers
