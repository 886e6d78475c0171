#pragma once

#include <cstddef>

#include "base/tokens.h"
#include "engine/arch/spec.h"
#include "engine/native/kernels.h"

namespace reprise::native {

/// How the heads of a model's attention layers lie in a page.
struct KvLayout {
  /// Throws Error if the kernels cannot run a model of this shape with such pages.
  static KvLayout of(const arch::ModelSpec& spec, ggml_type type);

  /// A KV head's share of a page: its keys, then its values.
  size_t head_bytes() const { return 2 * part_bytes(type, head_size); }
  size_t head_offset(size_t layer, size_t kv_head) const {
    return ((layer * kv_heads) + kv_head) * head_bytes();
  }
  PageShape page() const { return {kPageTokens, layers * kv_heads * head_bytes()}; }

  size_t layers = 0;
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  /// I16, F16 or Q8_0.
  ggml_type type = GGML_TYPE_F16;
};

}  // namespace reprise::native
