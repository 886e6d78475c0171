#pragma once

#include <cstddef>

#include "base/tokens.h"
#include "engine/arch/spec.h"
#include "engine/native/kernels.h"

namespace reprise::native {

/// Attention layers of one shape, and where their heads lie. A block of `block_pages` pages holds
/// them for `kPageTokens` positions, and no head crosses from one page into the next.
struct KvGroup {
  /// A KV head's share of a block: its keys, then its values.
  size_t head_bytes() const { return 2 * part_bytes(type, head_size); }
  size_t block_bytes() const { return layers * kv_heads * head_bytes(); }
  size_t page_heads() const { return ceil_div(layers * kv_heads, block_pages); }
  HeadPages head_pages(PageTable pages, size_t layer, size_t kv_head) const {
    const size_t head = (layer * kv_heads) + kv_head;
    return {pages.subspan(head / page_heads()), block_pages, head % page_heads() * head_bytes()};
  }

  size_t layers = 0;
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  /// I16, F16 or Q8_0.
  ggml_type type = GGML_TYPE_F16;
  /// These two are as in `AttentionSpec`.
  size_t window = 0;
  bool is_always_causal = false;
  size_t block_pages = 1;
};

/// How a model's keys and values lie in the cache's pages, which are all of one size.
struct KvLayout {
  /// Throws Error if the kernels cannot run a model of this shape with such pages.
  static KvLayout of(const arch::ModelSpec& spec, ggml_type type);

  PageShape page() const;
  /// But for recurrent state.
  CheckpointShape checkpoint() const;

  /// The layers that see all positions. Each of their blocks is a page of the prefix tree.
  KvGroup full;
  KvGroup sliding;
};

}  // namespace reprise::native
