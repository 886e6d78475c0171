#include "semantic_cache/encoders.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/machine.h"
#include "model/source.h"

namespace reprise::semantic {
namespace {

// A question's few tokens keep no more threads busy.
constexpr size_t kMostThreads = 8;

}  // namespace

TextEncoder::TextEncoder(const std::string& name, const std::filesystem::path& cache_folder)
    : file_(ModelSource(name).fetch_encoder(cache_folder)),
      tokenizer_(file_, ""),
      encoder_(file_, std::min(usable_cores(), kMostThreads)) {}

Tokens TextEncoder::tokenize(std::initializer_list<std::string_view> texts) const {
  std::string framed;
  for (const std::string_view text : texts) {
    framed += framed.empty() ? tokenizer_.start_spelling() : tokenizer_.end_spelling();
    framed += tokenizer_.markers().escape(text) + tokenizer_.end_spelling();
  }
  return tokenizer_.encode(framed, {.escaped = true});
}

std::vector<float> TextEncoder::run(TokenSpan tokens) {
  const std::scoped_lock lock(mutex_);
  return encoder_.run(tokens);
}

Embedder::Embedder(const std::string& name, const std::filesystem::path& cache_folder)
    : model_(name, cache_folder), digest_(model_.file().digest(cache_folder)) {
  if (!model_.file().texts("bert.labels").empty())
    throw Error("{} is a classifier, and gives no embeddings", name);
}

std::optional<Embedding> Embedder::embed(std::string_view text) {
  constexpr size_t kMaxBytes = 8 * kMaxTokens;
  if (text.size() > kMaxBytes) return std::nullopt;
  const Tokens tokens = model_.tokenize({text});
  if (tokens.size() > kMaxTokens) return std::nullopt;
  return pack_embedding(model_.run(tokens));
}

Verifier::Verifier(const std::string& name, const std::filesystem::path& cache_folder)
    : model_(name, cache_folder) {
  const std::vector<std::string> labels = model_.file().texts("bert.labels");
  label_ = static_cast<size_t>(std::ranges::find(labels, "entailment") - labels.begin());
  if (label_ == labels.size()) throw Error("{} has no label 'entailment' to verify with", name);
}

float Verifier::entailment(std::string_view premise, std::string_view claim) {
  const Tokens tokens = model_.tokenize({premise, claim});
  if (tokens.size() > Encoder::kMaxTokens) return 0;
  const std::vector<float> logits = model_.run(tokens);
  float sum = 0;
  for (const float logit : logits) sum += std::exp(logit - logits[label_]);
  return 1 / sum;
}

}  // namespace reprise::semantic
