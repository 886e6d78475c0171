#include "support/tiny_model.h"

#include <fmt/format.h>
#include <llama.h>

#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "model/import/gguf_writer.h"

namespace reprise::testing {
namespace {

constexpr const char* kTemplate =
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'tool' %}{{ m.content }}</tool_response>{% else %}{{ m.content }}{% endif %}"
    "{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

// Byte-level BPE spells the unprintable bytes as the characters from U+0100 on.
std::vector<std::string> byte_spellings() {
  std::vector<std::string> spellings;
  for (unsigned byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const unsigned code = printable ? byte : spare++;
    spellings.push_back(code < 128 ? std::string{static_cast<char>(code)}
                                   : std::string{static_cast<char>(0xC0U | (code >> 6U)),
                                                 static_cast<char>(0x80U | (code & 0x3FU))});
  }
  return spellings;
}

void add_vocabulary(GgufWriter& writer, const std::vector<std::string>& control_tokens,
                    size_t size) {
  std::vector<std::string> spellings = byte_spellings();
  spellings.insert(spellings.end(), {"<|im_start|>", "<|im_end|>", "</tool_response>", "~~"});
  std::vector<int32_t> types(spellings.size(), LLAMA_TOKEN_TYPE_NORMAL);
  types[kStartTurn] = types[kEndTurn] = LLAMA_TOKEN_TYPE_CONTROL;
  types[kResponseTag] = LLAMA_TOKEN_TYPE_USER_DEFINED;
  spellings.insert(spellings.end(), control_tokens.begin(), control_tokens.end());
  types.resize(spellings.size(), LLAMA_TOKEN_TYPE_CONTROL);
  while (spellings.size() < size) spellings.push_back(fmt::format("[PAD{}]", spellings.size()));
  types.resize(size, LLAMA_TOKEN_TYPE_UNUSED);
  writer.set_text("tokenizer.ggml.model", "gpt2");
  writer.set_text("tokenizer.ggml.pre", "gpt-2");
  writer.set_texts("tokenizer.ggml.tokens", spellings);
  writer.set_texts("tokenizer.ggml.merges", {"~ ~"});
  gguf_set_arr_data(writer.metadata(), "tokenizer.ggml.token_type", GGUF_TYPE_INT32, types.data(),
                    types.size());
  writer.set_count("tokenizer.ggml.bos_token_id", kStartTurn);
  writer.set_count("tokenizer.ggml.eos_token_id", kEndTurn);
  writer.set_text("tokenizer.chat_template", kTemplate);
}

constexpr size_t kStateSize = 16;
constexpr size_t kStepRank = 32;
constexpr size_t kDeltaKeyHeads = 2;
constexpr size_t kDeltaValueHeads = 4;
constexpr size_t kDeltaSize = 64;
constexpr size_t kLayerInputWidth = 32;
constexpr size_t kRotated = 32;
constexpr size_t kLowRank = 32;
constexpr size_t kStreams = 2;
constexpr size_t kIndexHeads = 5;
constexpr size_t kNgramHeads = 4;
constexpr size_t kNgramRows = 101;

class Builder {
 public:
  explicit Builder(const TinyModel& model) : model_(model) {}

  bool is(std::string_view family) const { return model_.architecture.starts_with(family); }
  bool has_experts() const { return model_.has_experts(); }
  bool has_delta_rule() const { return is("qwen35") || is("qwen3next") || is("qwen4"); }
  bool has_mamba2() const { return is("granitehybrid") || is("nemotron"); }
  std::string architecture() const { return is("gemma4") ? "gemma4" : model_.architecture; }

  // The last layer of each repeat attends to all tokens.
  size_t repeat() const {
    if (is("gemma3")) return 6;
    if (is("gemma4") || is("lfm2") || has_delta_rule() || is("nemotron")) return 3;
    return is("gpt-oss") || has_mamba2() ? 2 : 1;
  }
  size_t own_layers() const { return ceil_div(model_.layers, repeat()) * repeat(); }
  size_t layers() const {
    return own_layers() + (is("gemma4e") ? repeat() : 0) + (model_.has_draft_head ? 1 : 0);
  }
  bool is_head(size_t layer) const { return model_.has_draft_head && layer == own_layers(); }
  bool is_shared(size_t layer) const { return layer >= own_layers() && !is_head(layer); }
  bool is_full(size_t layer) const { return (layer + 1) % repeat() == 0 || is_head(layer); }
  size_t head_size(size_t layer) const {
    return model_.head_size * (is("gemma4") && is_full(layer) ? 2 : 1);
  }
  size_t kv_heads(size_t layer) const {
    if (is_full(layer)) return is("gemma4moe") || is("deepseek") ? 1 : model_.kv_heads;
    return is("lfm2") || has_delta_rule() || has_mamba2() ? 0 : model_.kv_heads;
  }
  size_t intermediate_size(size_t layer) const {
    if (is("nemotron") && layer % 3 != 1) return 0;
    return model_.intermediate_size * (is_shared(layer) ? 2 : 1);
  }

  template <class Value>
  void per_layer(const std::string& key, gguf_type type, const auto& value_of) {
    std::vector<Value> values(layers());
    for (size_t layer = 0; layer < layers(); ++layer)
      values[layer] = static_cast<Value>(value_of(layer));
    list(key, type, values);
  }

  template <class Value>
  void list(const std::string& key, gguf_type type, const std::vector<Value>& values) {
    gguf_set_arr_data(writer.metadata(), (architecture() + "." + key).c_str(), type, values.data(),
                      values.size());
  }

  void number(const std::string& key, double value) {
    writer.set_float(architecture() + "." + key, value);
  }

  void count(const std::string& key, size_t value) {
    writer.set_count(architecture() + "." + key, value);
  }

  void random(const std::string& name, ggml_type type, size_t rows, size_t columns, float mean,
              float spread) {
    add(name, type, rows, columns, any_rows(columns, mean, spread), 1);
  }

  void matrix(const std::string& name, size_t rows, size_t columns, size_t experts = 1) {
    add(name + ".weight", model_.type, rows, columns, any_weights(columns), experts);
  }

  // The same weights whether they are fused or not.
  void matrices(const std::string& block, const std::string& fused,
                const std::vector<std::pair<std::string, size_t>>& parts, size_t experts = 1) {
    std::vector<std::pair<size_t, GgufWriter::RowSource>> sources;
    const bool fuses = model_.fuses && !fused.empty();
    size_t height = 0;
    for (const auto& [name, rows] : parts) {
      if (fuses) {
        sources.emplace_back(rows, any_weights(model_.hidden_size));
      } else {
        matrix(block + name, rows, model_.hidden_size, experts);
      }
      height += rows;
    }
    const auto source = [=](size_t row, float* out) {
      size_t within = row % height;
      auto part = sources.begin();
      for (; within >= part->first; ++part) within -= part->first;
      part->second((row / height * part->first) + within, out);
    };
    if (fuses)
      add(block + fused + ".weight", model_.type, height, model_.hidden_size, source, experts);
  }

  void norm(const std::string& name, size_t size) {
    random(name + ".weight", GGML_TYPE_F32, 1, size, 1, 0.3F);
  }

  void attention(const std::string& block, size_t layer) {
    const size_t size = head_size(layer);
    const size_t queries = model_.heads * size;
    const size_t keys = kv_heads(layer) * size;
    std::vector<std::pair<std::string, size_t>> parts = {
        {"attn_q", has_delta_rule() ? 2 * queries : queries}, {"attn_k", keys}, {"attn_v", keys}};
    if (is("gemma4moe") && is_full(layer)) parts.resize(2);
    if (is_shared(layer)) parts.resize(1);
    matrices(block, parts.size() == 3 ? "attn_qkv" : "", parts);
    matrix(block + "attn_output", model_.hidden_size, queries);
    if (is("gpt-oss")) {
      random(block + "attn_sinks.weight", GGML_TYPE_F32, 1, model_.heads, 3, 3);
      parts.emplace_back("attn_output", model_.hidden_size);
    }
    for (const auto& [name, rows] : parts) {
      if (is("qwen2") || is("gpt-oss"))
        random(block + name + ".bias", GGML_TYPE_F32, 1, rows, 0, 0.5F);
    }
    if (is("qwen4")) indexer(block + "indexer.");
    if (!is("qwen3") && !is("qwen4") && !is("lfm2") && !is("gemma")) return;
    // Gemma 4 does not scale its scores.
    const float gain = is("gemma4") ? 1 / std::sqrt(static_cast<float>(size)) : 1;
    random(block + "attn_q_norm.weight", GGML_TYPE_F32, 1, size, gain, 0.3F * gain);
    if (!is_shared(layer)) norm(block + "attn_k_norm", size);
  }

  void indexer(const std::string& name) {
    matrix(name + "q_proj", kIndexHeads * model_.head_size, model_.hidden_size);
    matrix(name + "k_proj", model_.head_size, model_.hidden_size);
    norm(name + "q_norm", model_.head_size);
    norm(name + "k_norm", model_.head_size);
  }

  // The latent has `head_size` dimensions.
  void latent_attention(const std::string& name) {
    const size_t rank = model_.head_size;
    matrix(name + "q_a", kLowRank, model_.hidden_size);
    norm(name + "q_a_norm", kLowRank);
    matrix(name + "q_b", model_.heads * 2 * kRotated, kLowRank);
    matrix(name + "kv_a_mqa", rank + kRotated, model_.hidden_size);
    norm(name + "kv_a_norm", rank);
    matrix(name + "k_b", rank, kRotated, model_.heads);
    matrix(name + "v_b", kLowRank, rank, model_.heads);
    matrix(name + "output", model_.hidden_size, model_.heads * kLowRank);
  }

  void feed_forward(const std::string& block, size_t inner, const std::string& suffix = "") {
    if (!is("nemotron")) matrix(block + "ffn_gate" + suffix, inner, model_.hidden_size);
    matrix(block + "ffn_up" + suffix, inner, model_.hidden_size);
    matrix(block + "ffn_down" + suffix, model_.hidden_size, inner);
  }

  void experts(const std::string& block) {
    const size_t count = model_.experts;
    const float spread = 2 / std::sqrt(static_cast<float>(model_.hidden_size));
    random(block + "ffn_gate_inp.weight", GGML_TYPE_F32, count, model_.hidden_size, 0, spread);
    const size_t inner = model_.intermediate_size;
    if (is("nemotron")) {
      matrix(block + "ffn_latent_down", kLowRank, model_.hidden_size);
      matrix(block + "ffn_latent_up", model_.hidden_size, kLowRank);
      matrix(block + "ffn_up_exps", inner, kLowRank, count);
    } else {
      matrices(block, "ffn_gate_up_exps", {{"ffn_gate_exps", inner}, {"ffn_up_exps", inner}},
               count);
    }
    matrix(block + "ffn_down_exps", is("nemotron") ? kLowRank : model_.hidden_size, inner, count);
    if (is("lfm2") || is("nemotron") || is("deepseek"))
      random(block + "exp_probs_b.bias", GGML_TYPE_F32, 1, count, 0, 0.3F);
    if (is("gpt-oss")) {
      random(block + "ffn_gate_inp.bias", GGML_TYPE_F32, 1, count, 0, 0.5F);
      // These reach the limits of its activation.
      random(block + "ffn_gate_exps.bias", GGML_TYPE_F32, count, model_.intermediate_size, -3, 11);
      random(block + "ffn_up_exps.bias", GGML_TYPE_F32, count, model_.intermediate_size, 0, 8);
      random(block + "ffn_down_exps.bias", GGML_TYPE_F32, count, model_.hidden_size, 0, 1);
    }
    if (is("gemma4")) {
      feed_forward(block, model_.intermediate_size);
      random(block + "ffn_gate_inp.scale", GGML_TYPE_F32, 1, model_.hidden_size, 10, 5);
      random(block + "ffn_down_exps.scale", GGML_TYPE_F32, 1, count, 1, 0.5F);
      for (const char* name : {"pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"})
        norm(block + name, model_.hidden_size);
    }
    if (has_delta_rule() || is("nemotron") || is("deepseek")) feed_forward(block, inner, "_shexp");
    if (has_delta_rule())
      random(block + "ffn_gate_inp_shexp.weight", GGML_TYPE_F32, 1, model_.hidden_size, 0, spread);
  }

  void delta_rule(const std::string& block) {
    const size_t values = kDeltaValueHeads * kDeltaSize;
    const size_t channels = (2 * kDeltaKeyHeads * kDeltaSize) + values;
    // The converter no longer writes Qwen3-Next so, but files of this kind are about.
    if (is("qwen3next")) {
      matrix(block + "ssm_in", channels + values, model_.hidden_size);
    } else {
      matrices(block, "attn_qkv_gate", {{"attn_qkv", channels}, {"attn_gate", values}});
    }
    random(block + "ssm_conv1d.weight", GGML_TYPE_F32, channels, 4, 0, 1);
    if (is("qwen3next")) {
      matrix(block + "ssm_ba", 2 * kDeltaValueHeads, model_.hidden_size);
    } else {
      matrices(block, "ssm_beta_alpha",
               {{"ssm_beta", kDeltaValueHeads}, {"ssm_alpha", kDeltaValueHeads}});
    }
    random(block + "ssm_dt.bias", GGML_TYPE_F32, 1, kDeltaValueHeads, -2, 0.5F);
    random(block + "ssm_a", GGML_TYPE_F32, 1, kDeltaValueHeads, -0.1F, 0.09F);
    norm(block + "ssm_norm", kDeltaSize);
    matrix(block + "ssm_out", model_.hidden_size, values);
  }

  void mamba2(const std::string& name) {
    const size_t inner = 2 * model_.hidden_size;
    const size_t heads = inner / kStepRank;
    const size_t channels = inner + (2 * kDeltaKeyHeads * kStateSize);
    matrix(name + "in", inner + channels + heads, model_.hidden_size);
    random(name + "conv1d.weight", GGML_TYPE_F32, channels, 4, 0, 1);
    random(name + "conv1d.bias", GGML_TYPE_F32, 1, channels, 0, 0.3F);
    random(name + "dt.bias", GGML_TYPE_F32, 1, heads, -2, 0.5F);
    random(name + "a", GGML_TYPE_F32, heads, 1, -0.1F, 0.09F);
    random(name + "d", GGML_TYPE_F32, heads, 1, 0, 1);
    random(name + "norm.weight", GGML_TYPE_F32, kDeltaKeyHeads, inner / kDeltaKeyHeads, 1, 0.3F);
    matrix(name + "out", model_.hidden_size, inner);
  }

  // What stands for a norm where the residual is several streams.
  void hyper_connection(const std::string& name, bool writes = true) {
    const size_t width = kStreams * model_.hidden_size;
    norm(name + "_norm", width);
    matrix(name + "_down", kLowRank, width);
    matrix(name + "_up", width, kLowRank);
    if (writes) matrix(name + "_inject", kStreams, width);
  }

  void ngram_embedding(const std::string& name) {
    const size_t width = kStreams * model_.hidden_size;
    matrix("per_layer_token_embd", kNgramHeads * kNgramRows, kLayerInputWidth);
    matrix(name + "key", width, kNgramHeads * kLayerInputWidth);
    matrix(name + "value", model_.hidden_size, kNgramHeads * kLayerInputWidth);
    for (const char* own : {"norm_key", "norm_query", "norm_conv"}) norm(name + own, width);
    random(name + "conv1d.weight", GGML_TYPE_F32, width, 4, 0, 0.5F);
  }

  void mixer(const std::string& block, size_t index) {
    if (is("deepseek")) return latent_attention(block + "attn_");
    if (kv_heads(index) > 0) return attention(block, index);
    if (has_mamba2()) return mamba2(block + "ssm_");
    is("lfm2") ? convolution(block) : delta_rule(block);
  }

  void layer(size_t index) {
    const std::string block = fmt::format("blk.{}.", index);
    if (is_head(index)) {
      matrix(block + "nextn.eh_proj", model_.hidden_size, 2 * model_.hidden_size);
      for (const char* name : {"enorm", "hnorm", "shared_head_norm"})
        norm(block + "nextn." + name, model_.hidden_size);
    }
    if (is("qwen4") && index == 1) ngram_embedding(block + "ple_");
    is("qwen4") ? hyper_connection(block + "hc_attn")
                : norm(block + "attn_norm", model_.hidden_size);
    if (is("mamba")) return state_space(block);
    if (is("nemotron")) return intermediate_size(index) > 0 ? experts(block) : mixer(block, index);
    mixer(block, index);
    const bool follows_attention = has_delta_rule() || is("gpt-oss");
    is("qwen4") ? hyper_connection(block + "hc_ffn")
                : norm(block + (follows_attention ? "post_attention_norm" : "ffn_norm"),
                       model_.hidden_size);
    has_experts() && (index > 0 || !(is("lfm2") || is("deepseek")))
        ? experts(block)
        : feed_forward(block, intermediate_size(index));
    if (!is("gemma")) return;
    norm(block + "post_attention_norm", model_.hidden_size);
    norm(block + "post_ffw_norm", model_.hidden_size);
    if (is("gemma4")) random(block + "layer_output_scale.weight", GGML_TYPE_F32, 1, 1, 0.8F, 0.2F);
    if (!is("gemma4e")) return;
    matrix(block + "inp_gate", kLayerInputWidth, model_.hidden_size);
    matrix(block + "proj", model_.hidden_size, kLayerInputWidth);
    norm(block + "post_norm", model_.hidden_size);
  }

  void layer_inputs(size_t vocabulary) {
    matrix("per_layer_token_embd", vocabulary, layers() * kLayerInputWidth);
    matrix("per_layer_model_proj", layers() * kLayerInputWidth, model_.hidden_size);
    norm("per_layer_proj_norm", kLayerInputWidth);
  }

  void gemma4_settings() {
    per_layer<uint8_t>("attention.sliding_window_pattern", GGUF_TYPE_BOOL,
                       [&](size_t layer) { return !is_full(layer); });
    per_layer<int32_t>("feed_forward_length", GGUF_TYPE_INT32,
                       [&](size_t layer) { return intermediate_size(layer); });
    for (const std::string key :
         {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
      count(key, 2 * model_.head_size);
      count(key + "_swa", model_.head_size);
    }
    number("rope.freq_base", 1e6);
    number("rope.freq_base_swa", 1000);
    number("final_logit_softcapping", 5);
    count("attention.shared_kv_layers", layers() - own_layers());
    count("embedding_length_per_layer_input", is("gemma4e") ? kLayerInputWidth : 0);
    random("rope_freqs.weight", GGML_TYPE_F32, 1, model_.head_size, 3, 2);
  }

  void deepseek_settings() {
    count("leading_dense_block_count", 1);
    count("expert_gating_func", 2);
    count("expert_group_count", 4);
    count("expert_group_used_count", 2);
    count("attention.head_count_kv", 1);
    count("attention.q_lora_rank", kLowRank);
    count("attention.kv_lora_rank", model_.head_size);
    count("attention.key_length", model_.head_size + kRotated);
    count("attention.key_length_mla", 2 * kRotated);
    count("attention.value_length_mla", kLowRank);
    count("rope.dimension_count", kRotated);
  }

  void qwen4_settings() {
    count("hyper_connection.count", kStreams);
    count("hyper_connection.low_rank", kLowRank);
    count("attention.indexer.head_count", kIndexHeads);
    count("attention.indexer.key_length", model_.head_size);
    count("attention.indexer.top_k", model_.sparse_budget);
    per_layer<int32_t>("attention.compress_ratios", GGUF_TYPE_INT32,
                       [&](size_t layer) { return is_full(layer) ? 4 : 0; });
    list<int32_t>("ple.layers", GGUF_TYPE_INT32, {1});
    count("ple.ngram_size", 3);
    count("ple.heads_per_ngram", kNgramHeads / 2);
    count("ple.conv_kernel", 4);
    count("ple.eos_token_id", 10);
    count("embedding_length_per_layer_input", kLayerInputWidth);
    list<uint64_t>("ple.layer_multipliers", GGUF_TYPE_UINT64,
                   {23'456'789'012'345, 31'415'926'535'897, 27'182'818'284'591});
    list<uint64_t>("ple.head_offsets", GGUF_TYPE_UINT64,
                   {0, kNgramRows, 2 * kNgramRows, 3 * kNgramRows});
    list<uint64_t>("ple.head_vocab_sizes", GGUF_TYPE_UINT64, {kNgramRows, 97, 89, kNgramRows});
  }

  void recurrent_settings() {
    const size_t inner = has_delta_rule() ? kDeltaValueHeads * kDeltaSize : 2 * model_.hidden_size;
    count("ssm.conv_kernel", 4);
    count("ssm.inner_size", inner);
    count("ssm.state_size", has_delta_rule() ? kDeltaSize : kStateSize);
    count("ssm.time_step_rank",
          is("mamba") ? kStepRank : inner / (has_mamba2() ? kStepRank : kDeltaSize));
    if (!is("mamba")) count("ssm.group_count", kDeltaKeyHeads);
    if (!has_delta_rule()) return;
    count("full_attention_interval", 3);
    count("rope.dimension_count", 16);
    if (!is("qwen3next")) list<int32_t>("rope.dimension_sections", GGUF_TYPE_INT32, {3, 3, 2, 0});
    if (model_.has_draft_head) count("nextn_predict_layers", 1);
  }

  void own_settings() {
    if (has_experts()) {
      count("expert_count", model_.experts);
      count("expert_used_count", model_.active_experts);
      if (!is("granite")) count("expert_feed_forward_length", model_.intermediate_size);
    }
    if (is("gemma") || is("gpt-oss")) count("attention.sliding_window", model_.window);
    if (is("gemma3")) number("rope.scaling.factor", 8);
    if (is("gemma4")) gemma4_settings();
    if (is("lfm2") || is("gemma4") || has_mamba2())
      per_layer<int32_t>("attention.head_count_kv", GGUF_TYPE_INT32,
                         [&](size_t layer) { return kv_heads(layer); });
    if (is("lfm2")) count("shortconv.l_cache", 3);
    if (is("lfm2moe")) {
      count("leading_dense_block_count", 1);
      count("expert_gating_func", 2);
    }
    if (is("granite")) {
      number("embedding_scale", 6);
      number("residual_scale", 0.6);
      number("attention.scale", 0.1);
      number("logit_scale", 1.2);
    }
    if (is("mistral3")) {
      writer.set_text("mistral3.rope.scaling.type", "yarn");
      number("rope.scaling.factor", 16);
      number("rope.scaling.yarn_log_multiplier", 1);
      count("rope.scaling.original_context_length", 128);
      number("attention.temperature_scale", 0.1);
    }
    if (is("mamba") || has_delta_rule() || has_mamba2()) recurrent_settings();
    if (has_experts() && (has_delta_rule() || is("nemotron")))
      count("expert_shared_feed_forward_length", model_.intermediate_size);
    if (is("nemotron") || is("deepseek")) {
      count("expert_shared_count", 1);
      number("expert_weights_scale", 1.5);
      gguf_set_val_bool(writer.metadata(), (architecture() + ".expert_weights_norm").c_str(), true);
    }
    if (is("nemotron")) {
      per_layer<int32_t>("feed_forward_length", GGUF_TYPE_INT32,
                         [&](size_t layer) { return intermediate_size(layer); });
      number("attention.layer_norm_epsilon", 1e-5);
      count("moe_latent_size", kLowRank);
    }
    if (is("deepseek")) deepseek_settings();
    if (is("qwen4")) qwen4_settings();
    for (const auto& [key, value] : model_.settings) number(key, value);
  }

  void convolution(const std::string& block) {
    random(block + "shortconv.conv.weight", GGML_TYPE_F32, model_.hidden_size, 3, 0, 1);
    matrix(block + "shortconv.in_proj", 3 * model_.hidden_size, model_.hidden_size);
    matrix(block + "shortconv.out_proj", model_.hidden_size, model_.hidden_size);
  }

  void state_space(const std::string& block) {
    const size_t inner = 2 * model_.hidden_size;
    matrix(block + "ssm_in", 2 * inner, model_.hidden_size);
    random(block + "ssm_conv1d.weight", GGML_TYPE_F32, inner, 4, 0, 1);
    random(block + "ssm_conv1d.bias", GGML_TYPE_F32, 1, inner, 0, 0.1F);
    matrix(block + "ssm_x", kStepRank + (2 * kStateSize), inner);
    matrix(block + "ssm_dt", inner, kStepRank);
    // Small steps and a slow decay, so that the state remembers hundreds of tokens.
    random(block + "ssm_dt.bias", GGML_TYPE_F32, 1, inner, -2, 0.5F);
    random(block + "ssm_a", GGML_TYPE_F32, inner, kStateSize, -0.03F, 0.029F);
    random(block + "ssm_d", GGML_TYPE_F32, 1, inner, 0, 1);
    matrix(block + "ssm_out", model_.hidden_size, inner);
  }

  void long_rope() {
    writer.set_text(model_.architecture + ".rope.scaling.type", "longrope");
    count("rope.scaling.original_context_length", model_.original_context);
    random("rope_factors_short.weight", GGML_TYPE_F32, 1, model_.head_size / 2, 1, 0);
    random("rope_factors_long.weight", GGML_TYPE_F32, 1, model_.head_size / 2, 4, 0);
  }

  GgufWriter writer;

 private:
  GgufWriter::RowSource any_rows(size_t columns, float mean, float spread) {
    return [=, seed = ++tensors_](size_t row, float* out) {
      std::minstd_rand generator(static_cast<unsigned>((seed * 100'003) + (row * 7919)));
      generator.discard(3);
      std::uniform_real_distribution<float> uniform(mean - spread, mean + spread);
      for (size_t i = 0; i < columns; ++i) out[i] = uniform(generator);
    };
  }

  GgufWriter::RowSource any_weights(size_t columns) {
    return any_rows(columns, 0, 2 / std::sqrt(static_cast<float>(columns)));
  }

  void add(const std::string& name, ggml_type type, size_t rows, size_t columns,
           GgufWriter::RowSource source, size_t experts) {
    if (name != model_.lacks)
      writer.add_tensor(name, type, experts * rows, columns, std::move(source), experts);
  }

  const TinyModel& model_;
  size_t tensors_ = 0;
};

}  // namespace

void TinyModel::write(const std::filesystem::path& path) const {
  Builder builder(*this);
  builder.writer.set_text("general.architecture", builder.architecture());
  builder.count("context_length", context);
  builder.count("block_count", builder.layers());
  builder.count("embedding_length", hidden_size);
  builder.count("feed_forward_length", intermediate_size);
  builder.count("attention.head_count", heads);
  builder.count("attention.head_count_kv", kv_heads);
  builder.count("attention.key_length", head_size);
  builder.count("attention.value_length", head_size);
  builder.number("attention.layer_norm_rms_epsilon", 1e-5);
  builder.own_settings();
  const size_t vocabulary = std::max(kTinyVocabulary + control_tokens.size(), least_vocabulary);
  add_vocabulary(builder.writer, control_tokens, vocabulary);

  builder.matrix("token_embd", vocabulary, hidden_size);
  if (!is_tied) builder.matrix("output", vocabulary, hidden_size);
  builder.is("qwen4")
      ? builder.hyper_connection("output_hc", false)
      : builder.norm(builder.is("lfm2") ? "token_embd_norm" : "output_norm", hidden_size);
  for (size_t layer = 0; layer < builder.layers(); ++layer) builder.layer(layer);
  if (builder.is("gemma4e")) builder.layer_inputs(vocabulary);
  if (original_context > 0) builder.long_rope();
  for (const auto& [name, value] : sampling)
    builder.writer.set_float("general.sampling." + name, value);
  builder.writer.write(path);
}

Tokens random_tokens(size_t count, size_t seed) {
  std::mt19937_64 random(seed);
  Tokens tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % 256);
  return tokens;
}

}  // namespace reprise::testing
