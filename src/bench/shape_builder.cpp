#include "bench/shape_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "bench/random_model.h"

namespace reprise::bench {
namespace {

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
    norm_or_connection("output_norm", "output_hc", false);
    if (is_gemma) {
      gemma4();
    } else if (shape.architecture == "gpt-oss") {
      gpt_oss();
    } else if (shape.architecture == "nemotron_h_moe") {
      nemotron();
    } else if (shape.architecture == "deepseek2") {
      deepseek();
    } else if (shape.delta_heads > 0) {
      qwen35();
    } else {
      qwen3();
    }
  }

  RandomModel model;

 private:
  static constexpr size_t kTaps = 4;
  static constexpr size_t kStreams = 4;
  static constexpr size_t kConnectionRank = 320;

  bool is_qwen4() const { return shape_.architecture == "qwen4exp"; }

  template <class AddLayer>
  void each_layer(const AddLayer& add_layer) {
    for (size_t layer = 0; layer < shape_.layers; ++layer) {
      block_ = fmt::format("blk.{}.", layer);
      norm_or_connection("attn_norm", "hc_attn");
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

  void matrix(const std::string& name, size_t rows, size_t columns, size_t heads = 1) {
    model.add_random(block_ + name + ".weight", type_, rows, columns, inverse_root(columns), heads);
  }

  void norm_or_connection(const char* norm, const std::string& connection, bool writes = true) {
    if (!is_qwen4()) return norms({norm}, hidden_);
    norms({connection + "_norm"}, kStreams * hidden_);
    matrix(connection + "_down", kConnectionRank, kStreams * hidden_);
    matrix(connection + "_up", kStreams * hidden_, kConnectionRank);
    if (writes) matrix(connection + "_inject", kStreams, kStreams * hidden_);
  }

  void feed_forward(const std::string& suffix, size_t size, size_t experts = 1) {
    if (shape_.architecture != "nemotron_h_moe") project("ffn_gate" + suffix, size, experts);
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
      if (is_qwen4()) qwen4_layer(layer, (layer + 1) % kInterval == 0);
      norm_or_connection("post_attention_norm", "hc_ffn");
      feed_forward(shape_.experts > 0 ? "_shexp" : "", shape_.intermediate_size);
      if (shape_.experts == 0) return;
      floats("ffn_gate_inp_shexp", 1, hidden_);
      routed_experts();
    });
  }

  // The true table of n-grams has 20 million rows for each head, and a token reads one of each.
  void qwen4_layer(size_t layer, bool attends) {
    constexpr size_t kIndexHeads = 4;
    constexpr size_t kIndexSize = 128;
    constexpr size_t kHeads = 16;
    constexpr size_t kRows = 20'011;
    if (attends) {
      project("indexer.q_proj", kIndexHeads * kIndexSize);
      project("indexer.k_proj", kIndexSize);
      norms({"indexer.q_norm", "indexer.k_norm"}, kIndexSize);
    }
    if (layer != std::min<size_t>(1, shape_.layers - 1)) return;
    std::vector<uint32_t> ratios(shape_.layers);
    for (size_t own = 3; own < ratios.size(); own += 4) ratios[own] = 4;
    std::vector<uint64_t> offsets(kHeads);
    for (size_t head = 0; head < kHeads; ++head) offsets[head] = head * kRows;
    model.set_array("attention.compress_ratios", GGUF_TYPE_UINT32, ratios);
    model.set_array<int32_t>("ple.layers", GGUF_TYPE_INT32, {static_cast<int32_t>(layer)});
    model.set_array<uint64_t>("ple.layer_multipliers", GGUF_TYPE_UINT64,
                              {31'415'926'535'897, 27'182'818'284'591, 14'142'135'623'731});
    model.set_array("ple.head_offsets", GGUF_TYPE_UINT64, offsets);
    model.set_array("ple.head_vocab_sizes", GGUF_TYPE_UINT64, std::vector<uint64_t>(kHeads, kRows));
    model.set_counts({{"hyper_connection.count", kStreams},
                      {"hyper_connection.low_rank", kConnectionRank},
                      {"attention.indexer.head_count", kIndexHeads},
                      {"attention.indexer.key_length", kIndexSize},
                      {"attention.indexer.top_k", 2048},
                      {"ple.ngram_size", 3},
                      {"ple.heads_per_ngram", kHeads / 2},
                      {"ple.conv_kernel", kTaps},
                      {"ple.eos_token_id", 2},
                      {"embedding_length_per_layer_input", hidden_ / kHeads}});
    model.add_random("per_layer_token_embd.weight", type_, kHeads * kRows, hidden_ / kHeads, 0.25);
    project("ple_key", kStreams * hidden_);
    project("ple_value", hidden_);
    norms({"ple_norm_key", "ple_norm_query", "ple_norm_conv"}, kStreams * hidden_, 0.25);
    floats("ple_conv1d", kStreams * hidden_, kTaps);
  }

  // What DeepSeek's routers have, and Nemotron's.
  void sigmoid_experts(size_t shared_size) {
    model.set_counts({{"expert_shared_count", 1}, {"expert_gating_func", 2}});
    model.set_flag("expert_weights_norm");
    routed_experts();
    constant("exp_probs_b.bias", 0, shape_.experts);
    feed_forward("_shexp", shared_size);
  }

  // A layer is Mamba2, experts or attention.
  void nemotron() {
    constexpr std::string_view kKinds = "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME";
    constexpr size_t kGroups = 8;
    constexpr size_t kStateSize = 128;
    const size_t heads = shape_.delta_heads;
    const size_t inner = 64 * heads;
    const size_t channels = inner + (2 * kGroups * kStateSize);
    std::vector<uint32_t> kv_heads;
    std::vector<uint32_t> widths;
    each_layer([&](size_t layer) {
      const char kind = kKinds[layer];
      kv_heads.push_back(kind == '*' ? shape_.kv_heads : 0);
      widths.push_back(kind == 'E' ? shape_.expert_size : 0);
      if (kind == '*') return attention(false);
      if (kind == 'E') return sigmoid_experts(shape_.intermediate_size);
      project("ssm_in", inner + channels + heads);
      floats("ssm_conv1d", channels, kTaps);
      constant("ssm_conv1d.bias", 0, channels);
      constant("ssm_dt.bias", -2, heads);
      constant("ssm_a", -0.1, 1, heads);
      constant("ssm_d", 1, 1, heads);
      constant("ssm_norm.weight", 1, inner / kGroups, kGroups);
      project_back("ssm_out", inner);
    });
    model.set_array("attention.head_count_kv", GGUF_TYPE_UINT32, kv_heads);
    model.set_array("feed_forward_length", GGUF_TYPE_UINT32, widths);
    model.set_float("attention.layer_norm_epsilon", 1e-6);
    model.set_counts({{"ssm.conv_kernel", kTaps},
                      {"ssm.group_count", kGroups},
                      {"ssm.state_size", kStateSize},
                      {"ssm.time_step_rank", heads},
                      {"ssm.inner_size", inner},
                      {"expert_shared_feed_forward_length", shape_.intermediate_size}});
  }

  void deepseek() {
    constexpr size_t kRotated = 64;
    constexpr size_t kQueryRank = 768;
    constexpr size_t kHeadSize = 256;
    const size_t rank = shape_.head_size - kRotated;
    model.set_counts({{"leading_dense_block_count", 1},
                      {"rope.dimension_count", kRotated},
                      {"attention.q_lora_rank", kQueryRank},
                      {"attention.kv_lora_rank", rank},
                      {"attention.value_length", rank},
                      {"attention.key_length_mla", kHeadSize},
                      {"attention.value_length_mla", kHeadSize}});
    each_layer([&](size_t layer) {
      project("attn_q_a", kQueryRank);
      norms({"attn_q_a_norm"}, kQueryRank);
      matrix("attn_q_b", shape_.heads * kHeadSize, kQueryRank);
      project("attn_kv_a_mqa", shape_.head_size);
      norms({"attn_kv_a_norm"}, rank);
      matrix("attn_k_b", rank, kHeadSize - kRotated, shape_.heads);
      matrix("attn_v_b", kHeadSize, rank, shape_.heads);
      project_back("attn_output", shape_.heads * kHeadSize);
      norms({"ffn_norm"}, hidden_);
      layer == 0 ? feed_forward("", shape_.intermediate_size) : sigmoid_experts(shape_.expert_size);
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

void write_random_model(const Shape& shape, ggml_type type, const std::filesystem::path& path,
                        const std::string& label) {
  ShapeBuilder(shape, type).model.write(path, label);
}

}  // namespace reprise::bench
