// Qwen3.8-Flash-Next: a Qwen3.5 with hyper-connections, sparse attention and n-gram embeddings.
#include <cmath>
#include <cstdint>
#include <limits>

#include "engine/arch/architectures.h"

namespace reprise::arch {
namespace {

void read_indexer(Settings& settings, ModelSpec& spec) {
  IndexerSpec& indexer = spec.attention.indexer;
  indexer.heads = settings.count("attention.indexer.head_count");
  indexer.head_size = settings.count("attention.indexer.key_length");
  if (indexer.head_size < spec.attention.rope.size())
    settings.reject("attention.indexer.key_length");
  const size_t budget = settings.count("attention.indexer.top_k");
  if (budget % IndexerSpec::kBlockTokens != 0) settings.refuse("attention.indexer.top_k");
  indexer.blocks = budget / IndexerSpec::kBlockTokens;
  const std::string key = "attention.compress_ratios";
  const std::vector<double> ratios =
      settings.per_layer(key, spec.layers.size() + spec.further_layers);
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    if (spec.layers[layer].stores_kv() &&
        (ratios.empty() || ratios[layer] != IndexerSpec::kBlockTokens))
      settings.refuse(key);
  }
}

void read_ngrams(Settings& settings, ModelSpec& spec) {
  const std::vector<double> layers = settings.list("ple.layers");
  if (layers.empty()) return;
  if (layers.size() > 1) settings.refuse("ple.layers");
  if (std::isnan(layers[0]) || layers[0] < 0 ||
      layers[0] >= static_cast<double>(spec.layers.size()))
    settings.reject("ple.layers");
  spec.layers[static_cast<size_t>(layers[0])].embeds_ngrams = true;

  NgramSpec& ngrams = spec.ngrams;
  const size_t longest = settings.count("ple.ngram_size");
  if (longest < 2 || longest > kPrecedingTokens + 1) settings.reject("ple.ngram_size");
  ngrams.multipliers = settings.wide_integers("ple.layer_multipliers", longest);
  const size_t heads = (longest - 1) * settings.count("ple.heads_per_ngram");
  const std::vector<uint64_t> firsts = settings.wide_integers("ple.head_offsets", heads);
  for (const uint64_t count : settings.wide_integers("ple.head_vocab_sizes", heads)) {
    ngrams.heads.push_back({firsts[ngrams.heads.size()], count});
    constexpr uint64_t kMostRows = std::numeric_limits<Token>::max();
    if (count == 0 || count > kMostRows || ngrams.heads.back().first > kMostRows - count)
      settings.reject("ple.head_vocab_sizes");
  }
  ngrams.head_size = settings.count("embedding_length_per_layer_input");
  ngrams.taps = settings.count("ple.conv_kernel");
  if (ngrams.taps > 64) settings.reject("ple.conv_kernel");
  ngrams.separator = static_cast<Token>(settings.optional_count("ple.eos_token_id"));
  settings.ignore({"ple.image_token_id"});  // An image's tokens have that id already.
}

}  // namespace

ModelSpec read_qwen4exp(Settings& settings) {
  ModelSpec spec = read_qwen35moe(settings);
  spec.draft_head.reset();  // This family's is of another make.
  spec.linear.has_sigmoid_gate = true;
  spec.streams = settings.count("hyper_connection.count");
  if (spec.streams < 2 || spec.streams > 64) settings.reject("hyper_connection.count");
  spec.connection_rank = settings.count("hyper_connection.low_rank");
  read_indexer(settings, spec);
  read_ngrams(settings, spec);
  return spec;
}

}  // namespace reprise::arch
