#pragma once

#include <ggml.h>

#include <filesystem>
#include <optional>
#include <vector>

namespace reprise::bench {

/// What a decoder cannot do without, for one token.
class TokenWork {
 public:
  /// Nothing if the native engine does not know the model's shape.
  static std::optional<TokenWork> of(const std::filesystem::path& model, ggml_type kv_type);

  /// The mean over a prompt of this length. A token that needs no logits goes only as far as the
  /// last layer that keeps state.
  double prefill_multiply_adds(double length) const;
  double decode_multiply_adds(double position) const;
  /// What one step reads for all streams, whose first `shared` positions are the same pages.
  double step_bytes(double position, double streams, double shared) const;

 private:
  struct Attention {
    double window;
    /// For each position that a token sees.
    double multiply_adds;
    double bytes;
    bool is_in_prefill;
  };

  // These are of the matrices, as the file has them.
  double prefill_multiply_adds_ = 0;
  double decode_multiply_adds_ = 0;
  double dense_bytes_ = 0;
  double expert_bytes_ = 0;
  // The share of the experts that a token takes.
  double active_share_ = 0;
  double state_bytes_ = 0;
  std::vector<Attention> attention_;
};

}  // namespace reprise::bench
