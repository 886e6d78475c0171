#include "engine/native/weights.h"

#include <fmt/format.h>

#include <string>

namespace reprise::native {
namespace {

void load_layer(Loader& loader, const Config& config, const std::string& block, Layer& layer) {
  const size_t queries = config.heads * config.head_size;
  const size_t keys = config.kv_heads * config.head_size;
  layer.attention_norm = loader.vector(block + "attn_norm.weight", config.width);
  loader.linear(layer.query, block + "attn_q", queries, config.width);
  loader.linear(layer.key, block + "attn_k", keys, config.width);
  loader.linear(layer.value, block + "attn_v", keys, config.width);
  loader.linear(layer.output, block + "attn_output", config.width, queries);
  layer.query_norm = loader.optional_vector(block + "attn_q_norm.weight", config.head_size);
  layer.key_norm = loader.optional_vector(block + "attn_k_norm.weight", config.head_size);
  layer.mlp_norm = loader.vector(block + "ffn_norm.weight", config.width);
  loader.linear(layer.gate, block + "ffn_gate", config.inner_width, config.width);
  loader.linear(layer.up, block + "ffn_up", config.inner_width, config.width);
  loader.linear(layer.down, block + "ffn_down", config.width, config.inner_width);
}

}  // namespace

Weights Weights::load(const GgufFile& file, const Config& config, const Kernels& kernels,
                      ThreadPool& pool) {
  Loader loader(file, kernels);
  Weights weights;
  const size_t vocabulary = file.texts("tokenizer.ggml.tokens").size();
  loader.table(weights.embedding, "token_embd.weight", vocabulary, config.width);
  // A damaged layer count must fail before it sizes anything.
  loader.vector(fmt::format("blk.{}.attn_norm.weight", config.layers - 1), config.width);
  weights.layers.resize(config.layers);
  for (size_t index = 0; index < config.layers; ++index) {
    load_layer(loader, config, fmt::format("blk.{}.", index), weights.layers[index]);
  }
  weights.final_norm = loader.vector("output_norm.weight", config.width);
  loader.matrix(weights.unembedding,
                loader.has("output.weight") ? "output.weight" : "token_embd.weight", vocabulary,
                config.width);
  weights.packed = loader.pack(pool);
  return weights;
}

}  // namespace reprise::native
