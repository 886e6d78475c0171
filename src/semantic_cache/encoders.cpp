#include "semantic_cache/encoders.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/machine.h"
#include "model/source.h"

namespace reprise::semantic {
namespace {

TextEncoder load_encoder(const std::string& name, const std::filesystem::path& cache_folder) {
  // A question's few tokens keep no more threads busy.
  constexpr size_t kMostThreads = 8;
  return {ModelSource(name).fetch_encoder(cache_folder), std::min(usable_cores(), kMostThreads)};
}

}  // namespace

Embedder::Embedder(const std::string& name, const std::filesystem::path& cache_folder)
    : model_(load_encoder(name, cache_folder)), digest_(model_.file().digest(cache_folder)) {
  if (!model_.file().texts("bert.labels").empty())
    throw Error("{} is a classifier, and gives no embeddings", name);
}

std::optional<Embedding> Embedder::embed(std::string_view text) {
  constexpr size_t kMaxBytes = 8 * kMaxTokens;
  if (text.size() > kMaxBytes) return std::nullopt;
  const Encoder::Input input = model_.tokenize({text});
  if (input.tokens.size() > kMaxTokens) return std::nullopt;
  return pack_embedding(model_.run({&input, 1}).front());
}

Verifier::Verifier(const std::string& name, const std::filesystem::path& cache_folder)
    : model_(load_encoder(name, cache_folder)) {
  const std::vector<std::string> labels = model_.file().texts("bert.labels");
  label_ = static_cast<size_t>(std::ranges::find(labels, "entailment") - labels.begin());
  if (label_ == labels.size()) throw Error("{} has no label 'entailment' to verify with", name);
}

float Verifier::entailment(std::string_view premise, std::string_view claim) {
  const Encoder::Input input = model_.tokenize({premise, claim});
  if (input.tokens.size() > Encoder::kMaxTokens) return 0;
  const std::vector<float> logits = model_.run({&input, 1}).front();
  float sum = 0;
  for (const float logit : logits) sum += std::exp(logit - logits[label_]);
  return 1 / sum;
}

}  // namespace reprise::semantic
