#include "engine/layers/step.h"

#include <utility>

namespace reprise::layers {

Step::Step(Backend& backend, std::span<const Slice> slices, size_t vocabulary, size_t layers,
           std::vector<Tensor> carried)
    : backend_(backend), layers_(layers), carried_(std::move(carried)) {
  for (const Slice& slice : slices) {
    const size_t silent = slice.size() - slice.outputs;
    const size_t first = tokens_.size();
    const size_t hidden_size = slice.embeddings.size() / slice.tokens.size();
    for (size_t i = 0; i < slice.size(); ++i) {
      const size_t offset = slice.offsets.empty() ? i : slice.offsets[i];
      const size_t position = slice.position + offset;
      ids_.push_back(slice.tokens[offset]);
      tokens_.push_back({
          .place = {slice.pages, position},
          .window_pages = slice.window_pages,
          .coordinates = slice.coordinates.empty() ? Coordinates{position, position, position}
                                                   : slice.coordinates[offset],
          .embedding = hidden_size == 0 ? nullptr : &slice.embeddings[offset * hidden_size],
          .horizon = slice.is_causal ? position : slice.position + slice.tokens.size() - 1,
          .sequence = slice.sequence,
          .is_guess = i + slice.guesses >= slice.size(),
          .is_output = i >= silent,
          .logits = i < silent || slice.logits.empty() ? nullptr
                                                       : &slice.logits[(i - silent) * vocabulary],
          .deviation = slice.deviations.empty() ? nullptr : &slice.deviations[i],
          .heed = slice.heed,
      });
    }
    for (const Snapshot& snapshot : slice.snapshots)
      tokens_[first + (snapshot.length - 1 - slice.position)].snapshot = snapshot.pages;
  }
  backend.begin(tokens_);
}

void Step::drop_finished(std::initializer_list<Tensor> live) {
  const bool is_last = layer_ + 1 == layers_;
  if (!is_last && !is_probed()) return;
  std::vector<size_t> kept;
  for (size_t t = 0; t < tokens_.size(); ++t) {
    if (is_last ? !tokens_[t].is_output : tokens_[t].deviation != nullptr) continue;
    tokens_[kept.size()] = tokens_[t];
    kept.push_back(t);
  }
  if (kept.size() == tokens_.size()) return;
  tokens_.resize(kept.size());
  std::vector<Tensor> tensors = carried_;
  tensors.insert(tensors.end(), live);
  backend_.narrow(kept, tensors);
}

}  // namespace reprise::layers
