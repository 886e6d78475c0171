#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/tokens.h"
#include "engine/native/kernels.h"
#include "model/gguf_file.h"

namespace reprise::native {

/// The shape of a dense decoder.
struct Config {
  /// Throws Error if the file's architecture or shape is not one that this engine runs.
  static Config read(const GgufFile& file, ggml_type kv_type);

  /// A KV head's share of a page: its keys, then its values.
  size_t head_bytes() const { return 2 * part_bytes(kv_type, head_size); }
  size_t head_offset(size_t layer, size_t kv_head) const {
    return ((layer * kv_heads) + kv_head) * head_bytes();
  }
  PageShape page() const { return {kPageTokens, layers * kv_heads * head_bytes()}; }
  bool rotates(size_t layer) const {
    return unrotated_every == 0 || (layer + 1) % unrotated_every != 0;
  }

  std::string architecture;
  size_t layers = 0;
  size_t width = 0;
  size_t inner_width = 0;
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  size_t context = 0;
  /// I16, F16 or Q8_0.
  ggml_type kv_type = GGML_TYPE_F16;
  float norm_epsilon = 0;
  /// RoPE pairs each dimension with the one half a head away, and not with its neighbour.
  bool rotates_halves = false;
  size_t unrotated_every = 0;
};

}  // namespace reprise::native
