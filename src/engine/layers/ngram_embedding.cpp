#include "engine/layers/ngram_embedding.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace reprise::layers {
namespace {

GroupedNorm stream_norm(Loader& loader, const Site& site, const char* name) {
  return {loader, site.prefix + name, site.spec.streams, site.spec.hidden_size,
          site.spec.norm_epsilon};
}

}  // namespace

NgramEmbedding::NgramEmbedding(Loader& loader, const Site& site)
    : spec_(site.spec.ngrams),
      streams_(site.spec.streams),
      key_norm_(stream_norm(loader, site, "ple_norm_key")),
      query_norm_(stream_norm(loader, site, "ple_norm_query")),
      convolution_norm_(stream_norm(loader, site, "ple_norm_conv")),
      residual_(site.residual),
      looked_up_(loader.buffer("n-grams", spec_.heads.size() * spec_.head_size)),
      values_(loader.buffer("update", site.spec.hidden_size)),
      agreements_(loader.buffer("agreements", streams_)),
      keys_(loader.buffer("n-gram keys", residual_.size)),
      signal_(loader.buffer("streams", residual_.size)),
      term_(loader.buffer("stream gates", residual_.size)),
      rows_(spec_.heads.size()) {
  // Converters pad the table.
  const std::string table = "per_layer_token_embd.";
  size_t rows = loader.rows_of(table + "weight");
  for (const auto& [first, count] : spec_.heads) rows = std::max<size_t>(rows, first + count);
  table_ = loader.table(table + "weight", rows, spec_.head_size);
  if (loader.has(table + "scale")) table_scale_ = loader.number(table + "scale");
  key_ = loader.linear(site.prefix + "ple_key", keys_.size, looked_up_.size);
  value_ = loader.linear(site.prefix + "ple_value", values_.size, looked_up_.size);

  const std::vector<float> stored =
      loader.floats(site.prefix + "ple_conv1d.weight", signal_.size, spec_.taps);
  for (size_t tap = spec_.taps; tap-- > 0;) {
    std::vector<float> weights;
    for (size_t at = tap; at < stored.size(); at += spec_.taps) weights.push_back(stored[at]);
    taps_.push_back(loader.vector(std::move(weights)));
    if (tap > 0) delays_.push_back(loader.delay(spec_.multipliers.size(), signal_.size));
  }
}

void NgramEmbedding::hash(const Slice& slice, size_t index) {
  const size_t longest = spec_.multipliers.size();
  const size_t heads_each = spec_.heads.size() / (longest - 1);
  uint64_t mixed = static_cast<uint64_t>(slice.tokens[index]) * spec_.multipliers[0];
  Token earlier = 0;
  for (size_t back = 1, head = 0; back < longest; ++back) {
    if (back > slice.position + index || (back > 1 && earlier == spec_.separator)) {
      earlier = spec_.separator;
    } else {
      earlier = back <= index ? slice.tokens[index - back] : slice.preceding.last(back - index)[0];
    }
    mixed ^= static_cast<uint64_t>(earlier) * spec_.multipliers[back];
    for (; head < back * heads_each; ++head) {
      const auto& [first, count] = spec_.heads[head];
      rows_[head].push_back(static_cast<Token>(first + (mixed % count)));
    }
  }
}

void NgramEmbedding::look_up(Backend& ops, std::span<const Slice> slices) {
  for (Tokens& rows : rows_) rows.clear();
  for (const Slice& slice : slices) {
    if (slice.preceding.size() < std::min(slice.position, spec_.multipliers.size() - 1))
      throw Error("a slice lacks the tokens before it, which n-gram embeddings need");
    for (size_t index = 0; index < slice.tokens.size(); ++index) hash(slice, index);
  }
  for (size_t head = 0; head < rows_.size(); ++head)
    ops.look_up(table_, rows_[head], looked_up_.parts(rows_.size())[head]);
  ops.scale(looked_up_, table_scale_);
}

void NgramEmbedding::add(Backend& ops, std::span<const Slice> slices) {
  look_up(ops, slices);
  ops.project(looked_up_.spent(), {{key_, keys_}, {value_, values_}});
  key_norm_.run(ops, keys_, keys_);
  query_norm_.run(ops, residual_, signal_);
  ops.multiply(keys_, signal_);
  ops.sum_runs(keys_, agreements_);
  ops.scale(agreements_, 1 / std::sqrt(static_cast<float>(values_.size)));
  ops.activate(agreements_, Activation::kSignedRoot);
  ops.copy(values_.repeated(streams_), signal_.parts(streams_));
  ops.sigmoid_gate(signal_, agreements_);
  ops.add(residual_, signal_, 1);

  const Tensor sum = keys_;
  convolution_norm_.run(ops, signal_, signal_);
  ops.copy(signal_, sum);
  ops.multiply_vector(sum, taps_[0]);
  for (size_t tap = 1; tap < taps_.size(); ++tap) {
    ops.convolve(signal_, delays_[tap - 1]);
    ops.copy(signal_, term_);
    ops.multiply_vector(term_, taps_[tap]);
    ops.add(sum, term_.spent(), 1);
  }
  ops.activate(sum, Activation::kSilu);
  ops.add(residual_, sum.spent(), 1);
}

}  // namespace reprise::layers
