#include "bench/shapes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "bench/random_model.h"

namespace reprise::bench {
namespace {

struct Shape {
  std::string_view name;
  std::string_view architecture;
  size_t layers;
  size_t hidden_size;
  /// Of the feed-forward that every token passes.
  size_t intermediate_size;
  size_t heads;
  size_t kv_heads;
  size_t head_size;
  size_t vocabulary;
  /// The value heads of a Gated DeltaNet.
  size_t delta_heads = 0;
  size_t experts = 0;
  size_t active_experts = 0;
  size_t expert_size = 0;
};

constexpr std::array<Shape, 7> kShapes = {{
    {"qwen3-0.6b", "qwen3", 28, 1024, 3072, 16, 8, 128, 151'936},
    {"qwen3-8b", "qwen3", 36, 4096, 12288, 32, 8, 128, 151'936},
    {"qwen35-9b", "qwen35", 32, 4096, 12288, 16, 4, 256, 248'320, 32},
    {"qwen35-27b", "qwen35", 64, 5120, 17408, 24, 4, 256, 248'320, 48},
    {"qwen35-35b-a3b", "qwen35moe", 40, 2048, 512, 16, 2, 256, 248'320, 32, 256, 8, 512},
    {"gemma4-26b-a4b", "gemma4", 30, 2816, 2112, 16, 8, 256, 262'144, 0, 128, 8, 704},
    {"gpt-oss-20b", "gpt-oss", 24, 2880, 2880, 64, 8, 64, 201'088, 0, 32, 4, 2880},
}};

constexpr std::array kShapeTypes = {
    GGML_TYPE_BF16,   GGML_TYPE_F16,   GGML_TYPE_Q8_0,    GGML_TYPE_Q6_K, GGML_TYPE_Q5_K,
    GGML_TYPE_Q5_0,   GGML_TYPE_Q4_K,  GGML_TYPE_Q4_0,    GGML_TYPE_Q3_K, GGML_TYPE_IQ4_XS,
    GGML_TYPE_IQ4_NL, GGML_TYPE_IQ3_S, GGML_TYPE_IQ3_XXS, GGML_TYPE_MXFP4};

const Shape* find_shape(std::string_view model) {
  const std::string name = lowercase(model.substr(0, model.find(':')));
  const auto* found = std::ranges::find(kShapes, name, &Shape::name);
  return found == kShapes.end() ? nullptr : found;
}

ggml_type type_of_shape(std::string_view model) {
  const size_t colon = model.find(':');
  if (colon == std::string_view::npos) return GGML_TYPE_Q4_K;
  const std::string_view given = model.substr(colon + 1);
  std::vector<std::string> names;
  for (const ggml_type type : kShapeTypes) {
    if (names.emplace_back(lowercase(ggml_type_name(type))) == lowercase(given)) return type;
  }
  throw Error("a shape has no type '{}'; give one of {}", given, fmt::join(names, ", "));
}

double inverse_root(size_t size) {
  return 1 / std::sqrt(static_cast<double>(size));
}

// Layers add little to the residual stream, so that each token's own embedding steers the routers
// and the experts are used evenly.
class ShapeBuilder {
 public:
  ShapeBuilder(const Shape& shape, ggml_type type)
      : model(std::string(shape.architecture), shape.vocabulary), shape_(shape), type_(type) {
    model.set_counts({{"context_length", 131'072},
                      {"block_count", shape.layers},
                      {"embedding_length", hidden_},
                      {"feed_forward_length", shape.intermediate_size},
                      {"attention.head_count", shape.heads},
                      {"attention.head_count_kv", shape.kv_heads},
                      {"attention.key_length", shape.head_size},
                      {"attention.value_length", shape.head_size}});
    model.set_float("attention.layer_norm_rms_epsilon", 1e-6);
    model.set_float("rope.freq_base", 1e6);
    if (shape.experts > 0) {
      model.set_counts({{"expert_count", shape.experts},
                        {"expert_used_count", shape.active_experts},
                        {"expert_feed_forward_length", shape.expert_size}});
    }
    // Gemma multiplies its embeddings by the root of their size.
    const bool is_gemma = shape.architecture == "gemma4";
    model.add_random("token_embd.weight", type, shape.vocabulary, hidden_,
                     is_gemma ? inverse_root(hidden_) : 1);
    project("output", shape.vocabulary);
    norms({"output_norm"}, hidden_);
    if (is_gemma) {
      gemma4();
    } else if (shape.architecture == "gpt-oss") {
      gpt_oss();
    } else if (shape.delta_heads > 0) {
      qwen35();
    } else {
      qwen3();
    }
  }

  RandomModel model;

 private:
  template <class AddLayer>
  void each_layer(const AddLayer& add_layer) {
    for (size_t layer = 0; layer < shape_.layers; ++layer) {
      block_ = fmt::format("blk.{}.", layer);
      norms({"attn_norm"}, hidden_);
      add_layer(layer);
    }
  }

  void constant(const std::string& name, double value, size_t columns, size_t rows = 1) {
    model.add_constant(block_ + name, value, columns, rows);
  }

  void norms(std::initializer_list<std::string> names, size_t size, double value = 1) {
    for (const std::string& name : names) constant(name + ".weight", value, size);
  }

  void floats(const std::string& name, size_t rows, size_t columns) {
    model.add_random(block_ + name + ".weight", GGML_TYPE_F32, rows, columns,
                     inverse_root(columns));
  }

  // gpt-oss was trained with its experts in MXFP4, and all its files keep them so.
  ggml_type type_for(size_t experts) const {
    return experts > 1 && shape_.architecture == "gpt-oss" ? GGML_TYPE_MXFP4 : type_;
  }

  void project(const std::string& name, size_t rows, size_t experts = 1) {
    model.add_random(block_ + name + ".weight", type_for(experts), rows, hidden_,
                     inverse_root(hidden_), experts);
  }

  void project_back(const std::string& name, size_t columns, size_t experts = 1) {
    model.add_random(block_ + name + ".weight", type_for(experts), hidden_, columns,
                     inverse_root(columns) / 4, experts);
  }

  void feed_forward(const std::string& suffix, size_t size, size_t experts = 1) {
    project("ffn_gate" + suffix, size, experts);
    project("ffn_up" + suffix, size, experts);
    project_back("ffn_down" + suffix, size, experts);
  }

  void routed_experts() {
    floats("ffn_gate_inp", shape_.experts, hidden_);
    feed_forward("_exps", shape_.expert_size, shape_.experts);
  }

  void attention(bool is_gated) {
    project("attn_q", is_gated ? 2 * queries_ : queries_);
    project("attn_k", keys_);
    project("attn_v", keys_);
    project_back("attn_output", queries_);
  }

  void qwen3() {
    each_layer([&](size_t /*layer*/) {
      attention(false);
      norms({"attn_q_norm", "attn_k_norm"}, shape_.head_size);
      norms({"ffn_norm"}, hidden_);
      feed_forward("", shape_.intermediate_size);
    });
  }

  void qwen35() {
    constexpr size_t kInterval = 4;
    constexpr size_t kTaps = 4;
    constexpr size_t kKeyHeads = 16;
    constexpr size_t kDeltaSize = 128;
    const size_t values = shape_.delta_heads * kDeltaSize;
    const size_t channels = (2 * kKeyHeads * kDeltaSize) + values;
    model.set_counts({{"full_attention_interval", kInterval},
                      {"ssm.conv_kernel", kTaps},
                      {"ssm.group_count", kKeyHeads},
                      {"ssm.state_size", kDeltaSize},
                      {"ssm.time_step_rank", shape_.delta_heads},
                      {"ssm.inner_size", values},
                      {"rope.dimension_count", 64}});
    model.set_array<int32_t>("rope.dimension_sections", GGUF_TYPE_INT32, {11, 11, 10, 0});
    if (shape_.experts > 0)
      model.set_counts({{"expert_shared_feed_forward_length", shape_.intermediate_size}});
    each_layer([&](size_t layer) {
      if ((layer + 1) % kInterval == 0) {
        attention(true);
        norms({"attn_q_norm", "attn_k_norm"}, shape_.head_size);
      } else {
        project("attn_qkv", channels);
        project("attn_gate", values);
        project("ssm_alpha", shape_.delta_heads);
        project("ssm_beta", shape_.delta_heads);
        floats("ssm_conv1d", channels, kTaps);
        constant("ssm_dt.bias", -2, shape_.delta_heads);
        constant("ssm_a", -0.1, shape_.delta_heads);
        norms({"ssm_norm"}, kDeltaSize);
        project_back("ssm_out", values);
      }
      norms({"post_attention_norm"}, hidden_);
      feed_forward(shape_.experts > 0 ? "_shexp" : "", shape_.intermediate_size);
      if (shape_.experts == 0) return;
      floats("ffn_gate_inp_shexp", 1, hidden_);
      routed_experts();
    });
  }

  // Every sixth layer attends to all tokens, with fewer and larger heads whose values are its keys.
  void gemma4() {
    constexpr size_t kFullHeadSize = 512;
    std::vector<int8_t> slides(shape_.layers, 1);
    std::vector<uint32_t> kv_heads(shape_.layers, static_cast<uint32_t>(shape_.kv_heads));
    for (size_t layer = 5; layer < shape_.layers; layer += 6) {
      slides[layer] = 0;
      kv_heads[layer] = 2;
    }
    model.set_array("attention.sliding_window_pattern", GGUF_TYPE_BOOL, slides);
    model.set_array("attention.head_count_kv", GGUF_TYPE_UINT32, kv_heads);
    model.set_counts({{"attention.sliding_window", 1024},
                      {"attention.key_length", kFullHeadSize},
                      {"attention.value_length", kFullHeadSize},
                      {"rope.dimension_count", kFullHeadSize},
                      {"attention.key_length_swa", shape_.head_size},
                      {"attention.value_length_swa", shape_.head_size},
                      {"rope.dimension_count_swa", shape_.head_size},
                      {"embedding_length_per_layer_input", 0}});
    model.set_float("rope.freq_base_swa", 1e4);
    model.set_float("final_logit_softcapping", 30);
    constant("rope_freqs.weight", 1, kFullHeadSize / 2);
    each_layer([&](size_t layer) {
      const size_t head_size = slides[layer] != 0 ? shape_.head_size : kFullHeadSize;
      project("attn_q", shape_.heads * head_size);
      project("attn_k", kv_heads[layer] * head_size);
      if (slides[layer] != 0) project("attn_v", keys_);
      project_back("attn_output", shape_.heads * head_size);
      // Gemma 4 does not scale its attention scores.
      norms({"attn_q_norm"}, head_size, inverse_root(head_size));
      norms({"attn_k_norm"}, head_size);
      norms({"ffn_norm", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"}, hidden_);
      norms({"post_attention_norm", "post_ffw_norm"}, hidden_, 0.1);
      feed_forward("", shape_.intermediate_size);
      floats("ffn_gate_inp", shape_.experts, hidden_);
      project("ffn_gate_up_exps", 2 * shape_.expert_size, shape_.experts);
      project_back("ffn_down_exps", shape_.expert_size, shape_.experts);
      constant("ffn_gate_inp.scale", 1, hidden_);
      constant("ffn_down_exps.scale", 1, shape_.experts);
      constant("layer_output_scale.weight", 1, 1);
    });
  }

  void gpt_oss() {
    model.set_counts({{"attention.sliding_window", 128}});
    each_layer([&](size_t /*layer*/) {
      attention(false);
      constant("attn_sinks.weight", 0.5, shape_.heads);
      constant("attn_q.bias", 0, queries_);
      constant("attn_k.bias", 0, keys_);
      constant("attn_v.bias", 0, keys_);
      constant("attn_output.bias", 0, hidden_);
      norms({"post_attention_norm"}, hidden_);
      routed_experts();
      constant("ffn_gate_inp.bias", 0, shape_.experts);
      constant("ffn_gate_exps.bias", 0, shape_.expert_size, shape_.experts);
      constant("ffn_up_exps.bias", 0, shape_.expert_size, shape_.experts);
      constant("ffn_down_exps.bias", 0, hidden_, shape_.experts);
    });
  }

  const Shape shape_;
  const ggml_type type_;
  const size_t hidden_ = shape_.hidden_size;
  const size_t queries_ = shape_.heads * shape_.head_size;
  const size_t keys_ = shape_.kv_heads * shape_.head_size;
  // Opens the names of the tensors of the layer that is being added.
  std::string block_;
};

}  // namespace

std::string shape_names() {
  std::array<std::string_view, kShapes.size()> names;
  std::ranges::transform(kShapes, names.begin(), &Shape::name);
  return fmt::format("{}", fmt::join(names, ", "));
}

bool is_shape(std::string_view model) {
  return find_shape(model) != nullptr;
}

void write_shape(std::string_view model, size_t layers, const std::filesystem::path& path) {
  if (!is_shape(model)) throw Error("there is no shape '{}'; give one of {}", model, shape_names());
  Shape shape = *find_shape(model);
  if (layers > shape.layers) throw Error("{} has only {} layers", shape.name, shape.layers);
  if (layers > 0 && layers < shape.layers) {
    // The output matrix keeps its share of the work.
    shape.vocabulary = shape.vocabulary * layers / shape.layers / 256 * 256;
    shape.layers = layers;
  }
  ShapeBuilder(shape, type_of_shape(model)).model.write(path, fmt::format("Writing {}", model));
}

}  // namespace reprise::bench
