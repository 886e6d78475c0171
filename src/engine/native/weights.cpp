#include "engine/native/weights.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <set>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"

namespace reprise::native {
namespace {

// Checks all tensors first, so that a bad file is refused before any time goes into packing.
class Loader {
 public:
  Loader(const GgufFile& file, const Kernels& kernels) : file_(file), kernels_(kernels) {
    for (std::string& name : file.tensor_names()) unused_.insert(std::move(name));
    unused_.erase("rope_freqs.weight");
  }

  bool has(const std::string& name) const { return file_.tensor(name).has_value(); }

  TensorView tensor(const std::string& name, size_t rows, size_t columns) {
    const std::optional<TensorView> found = file_.tensor(name);
    if (!found) throw Error("{} lacks the tensor {}", file_.path().string(), name);
    if (found->rows != rows || found->columns != columns) {
      throw Error("{}: tensor {} is {}x{}, and should be {}x{}", file_.path().string(), name,
                  found->rows, found->columns, rows, columns);
    }
    unused_.erase(name);
    return *found;
  }

  std::vector<float> vector(const std::string& name, size_t size) {
    const TensorView source = tensor(name, 1, size);
    std::vector<float> values(size);
    source.read_row(0, values.data());
    return values;
  }

  std::vector<float> optional_vector(const std::string& name, size_t size) {
    return has(name) ? vector(name, size) : std::vector<float>();
  }

  // `target` must stay where it is until `pack`.
  void matrix(Matrix& target, const std::string& name, size_t rows, size_t columns) {
    const TensorView source = tensor(name, rows, columns);
    target = Matrix::plan(source, kernels_);
    planned_.emplace_back(&target, source);
  }

  void linear(Linear& target, const std::string& name, size_t rows, size_t columns) {
    matrix(target.matrix, name + ".weight", rows, columns);
    target.bias = optional_vector(name + ".bias", rows);
  }

  void pack(Weights& weights, ThreadPool& pool) const {
    const std::string path = file_.path();
    if (!unused_.empty()) throw Error("{} has the unsupported tensor {}", path, *unused_.begin());
    std::set<std::string> widened;
    for (const auto& [matrix, source] : planned_) {
      weights.bytes += matrix->bytes();
      weights.any_quantized |= matrix->quantized();
      if (!has_own_kernels(source.type)) widened.insert(ggml_type_name(source.type));
    }
    if (weights.bytes > usable_memory()) {
      throw Error("{} needs {} for its weights, and there is {} of memory; use a smaller model",
                  path, format_size(weights.bytes), format_size(usable_memory()));
    }
    if (!widened.empty()) {
      spdlog::info("holding {} tensors as q8_0, with its size and speed", fmt::join(widened, ", "));
    }
    weights.memory = reserve_memory(weights.bytes);
    std::byte* next = weights.memory.get();
    for (const auto& [matrix, source] : planned_) {
      matrix->pack(source, next, kernels_, pool);
      next += matrix->bytes();
      file_.shed();
    }
  }

 private:
  const GgufFile& file_;
  const Kernels& kernels_;
  std::set<std::string> unused_;
  std::vector<std::pair<Matrix*, TensorView>> planned_;
};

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
  weights.embedding = loader.tensor("token_embd.weight", vocabulary, config.width);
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
  loader.pack(weights, pool);
  return weights;
}

}  // namespace reprise::native
