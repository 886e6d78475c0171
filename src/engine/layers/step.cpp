#include "engine/layers/step.h"

#include <algorithm>
#include <utility>

#include "engine/layers/blend_ops.h"

namespace reprise::layers {
namespace {

// The first and the end of those of a slice's tokens that are still in the step.
std::pair<size_t, size_t> rows_of(const Slice& slice, std::span<const StepToken> tokens) {
  const auto is_own = [&](const StepToken& t) {
    return t.place.pages.data() == slice.pages.data();
  };
  const auto first = std::ranges::find_if(tokens, is_own);
  return {first - tokens.begin(), std::find_if_not(first, tokens.end(), is_own) - tokens.begin()};
}

}  // namespace

Step::Step(Backend& backend, std::span<const Slice> slices, size_t vocabulary, size_t layers,
           std::vector<Tensor> carried)
    : backend_(backend), layers_(layers), carried_(std::move(carried)) {
  for (const Slice& slice : slices) {
    const size_t silent = slice.tokens.size() - slice.outputs;
    const size_t first = tokens_.size();
    for (size_t i = 0; i < slice.tokens.size(); ++i) {
      const size_t position =
          slice.blend != nullptr ? slice.blend->positions[i] : slice.position + i;
      ids_.push_back(slice.tokens[i]);
      tokens_.push_back({
          .place = {slice.pages, position},
          .window_pages = slice.window_pages,
          .coordinates = slice.coordinates.empty() ? Coordinates{position, position, position}
                                                   : slice.coordinates[i],
          .horizon = position,
          .sequence = layers > 0 ? slice.sequence : nullptr,
          .is_draft = i + slice.draft_tokens >= slice.tokens.size(),
          .is_output = i >= silent,
          .logits = i < silent || slice.logits.empty() ? nullptr
                                                       : &slice.logits[(i - silent) * vocabulary],
      });
    }
    for (const EmbeddedTokens& run : slice.embedded) {
      for (size_t i = 0; i < run.count; ++i) {
        StepToken& token = tokens_[first + (run.position - slice.position) + i];
        token.embedding = run.row(i);
        if (!run.is_causal) token.horizon = run.position + run.count - 1;
      }
    }
    if (slice.blend != nullptr) blends_.push_back(&slice);
    for (const Snapshot& snapshot : slice.snapshots)
      tokens_[first + (snapshot.length - 1 - slice.position)].snapshot = snapshot.pages;
  }
  backend.begin(tokens_);
}

void Step::drop_finished(std::initializer_list<Tensor> live) {
  const bool is_last = layer_ + 1 == layers_;
  if (!is_last && leaving_.empty()) return;
  std::vector<size_t> kept;
  for (size_t t = 0; t < tokens_.size(); ++t) {
    if (is_last ? !tokens_[t].is_output : std::ranges::binary_search(leaving_, t)) continue;
    tokens_[kept.size()] = tokens_[t];
    kept.push_back(t);
  }
  leaving_.clear();
  if (kept.size() == tokens_.size()) return;
  tokens_.resize(kept.size());
  std::vector<Tensor> tensors = carried_;
  tensors.insert(tensors.end(), live);
  std::erase_if(tensors, [](const Tensor& tensor) { return tensor.size == 0; });
  backend_.narrow(kept, tensors);
}

// Deviations come from the first layer whose values depend on the tokens before.
void Step::observe_values(KvLayer layer, Tensor values) {
  if (layer_ != std::min<size_t>(1, layers_ - 1)) return;
  for (const Slice* slice : blends_) {
    if (slice->blend->deviations.empty()) continue;
    const auto [first, end] = rows_of(*slice, tokens_);
    backend_.blend_ops()->measure_deviations(layer, values, first, end, slice->blend->deviations);
    for (size_t t = first; t < end; ++t) leaving_.push_back(t);
  }
}

// The first layers attend by position more than by meaning, so their attention does not count.
void Step::observe_queries(KvLayer layer, Tensor queries) {
  if (layer_ < layers_ / 3) return;
  for (const Slice* slice : blends_) {
    const std::span<float> mass = slice->blend->attention_mass;
    if (const auto [first, end] = rows_of(*slice, tokens_); first < end && !mass.empty())
      backend_.blend_ops()->add_attention_mass(layer, queries, first, end, mass);
  }
}

}  // namespace reprise::layers
