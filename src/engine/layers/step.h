#pragma once

#include <algorithm>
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
  /// first `layers` keep state.
  Step(Backend& backend, std::span<const Slice> slices, size_t vocabulary, size_t layers,
       std::vector<Tensor> carried);

  Backend& backend() const { return backend_; }
  /// As they came, before any left.
  TokenSpan ids() const { return ids_; }
  bool empty() const { return tokens_.empty(); }

  void enter(size_t layer) { layer_ = layer; }
  /// `Slice::deviations` come from the first layer whose values depend on the tokens before.
  bool is_probed() const { return layer_ == std::min<size_t>(1, layers_ - 1); }
  /// The first layers attend by position more than by meaning, so `Slice::heed` leaves them out.
  bool is_heeded() const { return layer_ >= layers_ / 3; }

  /// A mixer calls this once it has written its state, with the tensors that it has yet to read.
  void drop_finished(std::initializer_list<Tensor> live);

 private:
  Backend& backend_;
  size_t layers_;
  size_t layer_ = 0;
  std::vector<Tensor> carried_;
  Tokens ids_;
  std::vector<StepToken> tokens_;
};

}  // namespace reprise::layers
