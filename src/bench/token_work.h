#pragma once

#include <ggml.h>

#include <cstddef>
#include <filesystem>
#include <optional>

namespace reprise::bench {

/// What a decoder cannot do without, for one token.
struct TokenWork {
  /// Nothing if the native engine does not know the model's shape.
  static std::optional<TokenWork> of(const std::filesystem::path& model, ggml_type kv_type);

  /// In the layers' matrices, and in the output matrix.
  double layer_multiply_adds = 0;
  double output_multiply_adds = 0;
  /// Of all those matrices as the file has them, but for idle experts, and of recurrent state.
  double weight_bytes = 0;
  /// For each position that it attends to.
  double position_multiply_adds = 0;
  double position_bytes = 0;
};

}  // namespace reprise::bench
