#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <vector>

#include "engine/layers/backend.h"

namespace reprise::layers {

/// The tokens on their way through the layers. Each leaves once nothing more is wanted of it.
class Step {
 public:
  /// Begins the step on `backend`. The `carried` tensors pass from layer to layer. Only the
  /// first `layers` keep state. If none does, the sequences stay as they are.
  Step(Backend& backend, std::span<const Slice> slices, size_t vocabulary, size_t layers,
       std::vector<Tensor> carried);

  Backend& backend() const { return backend_; }
  /// The ids of all tokens that began the step.
  TokenSpan ids() const { return ids_; }
  bool empty() const { return tokens_.empty(); }

  void enter(size_t layer) { layer_ = layer; }

  /// A mixer calls this once it has written its state, with the tensors that it has yet to read.
  void drop_finished(std::initializer_list<Tensor> live);

  /// An attention layer shows its values before it stores them, and its queries once it has
  /// attended. Only the passes of a blend read them.
  void observe_values(KvLayer layer, Tensor values);
  void observe_queries(KvLayer layer, Tensor queries);

 private:
  Backend& backend_;
  size_t layers_;
  size_t layer_ = 0;
  std::vector<Tensor> carried_;
  Tokens ids_;
  std::vector<StepToken> tokens_;
  std::vector<const Slice*> blends_;  // The slices that have a `BlendPass`.
  std::vector<size_t> leaving_;       // Tokens that leave at this layer, though it is not the last.
};

}  // namespace reprise::layers
