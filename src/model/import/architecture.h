#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "base/json.h"
#include "model/footprint.h"
#include "model/import/gguf_writer.h"
#include "model/tensor.h"

namespace reprise {

/// Translates a transformers configuration and its tensors into GGUF's terms. Throws Error for what
/// the translation would lose.
class Architecture {
 public:
  explicit Architecture(Json config);

  void describe(GgufWriter& writer) const;

  /// What the imported model would take, with `type` for the matrices and `kv_type` for its state.
  Footprint footprint(std::optional<ggml_type> type, ggml_type kv_type) const;

  /// `type` is for the matrices, and nothing keeps their own. `tensor` must outlive the writing.
  void add_tensor(const std::string& name, const TensorView& tensor, std::optional<ggml_type> type,
                  GgufWriter& writer) const;

 private:
  size_t count(const std::string& key) const;
  size_t sliding_window() const;
  /// One for a dense model.
  size_t experts() const;
  void describe_granite(GgufWriter& writer) const;
  /// Returns the longest context that the positions allow.
  size_t describe_rope(GgufWriter& writer) const;

  Json config_;
  std::string name_;
  size_t head_size_ = 0;
};

}  // namespace reprise
