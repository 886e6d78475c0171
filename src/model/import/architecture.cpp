#include "model/import/architecture.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "model/import/not_importable.h"
#include "model/import/whole_number.h"

namespace reprise {
namespace {

using Names = std::map<std::string, std::string, std::less<>>;

std::optional<std::string> gguf_tensor_name(std::string_view name) {
  static const Names modules = {
      {"model.embed_tokens", "token_embd"},
      {"model.norm", "output_norm"},
      {"lm_head", "output"},
      {"input_layernorm", "attn_norm"},
      {"self_attn.q_proj", "attn_q"},
      {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"},
      {"self_attn.o_proj", "attn_output"},
      {"self_attn.q_norm", "attn_q_norm"},
      {"self_attn.k_norm", "attn_k_norm"},
      {"post_attention_layernorm", "ffn_norm"},
      {"mlp.gate_proj", "ffn_gate"},
      {"mlp.up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"},
      {"block_sparse_moe.router.layer", "ffn_gate_inp"},
      {"block_sparse_moe.input_linear", "ffn_gate_up_exps"},
      {"block_sparse_moe.output_linear", "ffn_down_exps"},
  };
  constexpr std::string_view kLayers = "model.layers.";
  std::string block;
  if (name.starts_with(kLayers)) {
    name.remove_prefix(kLayers.size());
    const size_t number = name.find('.') + 1;
    block = fmt::format("blk.{}", name.substr(0, number));
    name.remove_prefix(number);
  }
  const size_t dot = name.rfind('.');
  const auto module = modules.find(name.substr(0, dot));
  if (dot == std::string_view::npos || module == modules.end()) return std::nullopt;
  return block + module->second + std::string(name.substr(dot));
}

// Llama 3 leaves short waves alone, slows long ones by `factor`, and blends in between.
void add_llama3_factors(const Json& rope, double base, size_t head_size, GgufWriter& writer) {
  const auto factor = rope.at("factor").get<double>();
  const auto low = rope.at("low_freq_factor").get<double>();
  const auto high = rope.at("high_freq_factor").get<double>();
  const auto trained = rope.at("original_max_position_embeddings").get<double>();
  writer.add_tensor("rope_freqs.weight", GGML_TYPE_F32, 1, head_size / 2, [=](size_t, float* out) {
    for (size_t pair = 0; pair < head_size / 2; ++pair) {
      const double exponent = 2 * static_cast<double>(pair) / static_cast<double>(head_size);
      const double turns = trained / (2 * std::numbers::pi * std::pow(base, exponent));
      const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
      out[pair] = static_cast<float>(1 / (((1 - kept) / factor) + kept));
    }
  });
}

// Each expert has its gate and then its `up` in one matrix, and libllama's Granite wants them
// apart.
void add_experts(const std::string& name, const TensorView& tensor, ggml_type type, size_t experts,
                 GgufWriter& writer) {
  constexpr std::string_view kFused = "gate_up";
  const size_t fused_at = name.find(kFused);
  const size_t parts = fused_at == std::string::npos ? 1 : 2;
  if (tensor.rows % (parts * experts) != 0)
    throw Error("the shape of tensor {} does not match config.json", name);
  const size_t height = tensor.rows / parts / experts;
  for (size_t part = 0; part < parts; ++part) {
    std::string own = name;
    if (parts > 1) own.replace(fused_at, kFused.size(), part == 0 ? "gate" : "up");
    const auto source = [=](size_t row, float* out) {
      tensor.read_row((((row / height * parts) + part) * height) + (row % height), out);
    };
    writer.add_tensor(own, type, experts * height, tensor.columns, source, experts);
  }
}

}  // namespace

Architecture::Architecture(Json config) : config_(std::move(config)) {
  static const Names architectures = {
      {"llama", "llama"},           {"mistral", "llama"},   {"qwen2", "qwen2"},
      {"qwen3", "qwen3"},           {"smollm3", "smollm3"}, {"granite", "granite"},
      {"granitemoe", "granitemoe"},
  };
  const auto type = member_or<std::string>(config_, "model_type", "unnamed");
  const auto known = architectures.find(type);
  if (known == architectures.end()) {
    throw not_importable("a {} model, only {}", type,
                         fmt::join(std::views::keys(architectures), ", "));
  }
  if (config_.contains("quantization_config")) {
    throw not_importable("weights that are already quantised, only the originals");
  }
  if (const auto act = member_or<std::string>(config_, "hidden_act", "silu"); act != "silu") {
    throw not_importable("a model with the activation {}", act);
  }
  for (size_t layer = 1; const Json& rotates : member(config_, "no_rope_layers")) {
    if ((rotates == 0) != (layer++ % 4 == 0)) {
      throw not_importable("a model that leaves RoPE out of other than every fourth layer");
    }
  }
  name_ = known->second;
  head_size_ = member(config_, "head_dim").is_null()
                   ? count("hidden_size") / count("num_attention_heads")
                   : count("head_dim");
}

void Architecture::describe(GgufWriter& writer) const {
  const size_t heads = count("num_attention_heads");
  writer.set_text("general.architecture", name_);
  writer.set_count(name_ + ".block_count", count("num_hidden_layers"));
  writer.set_count(name_ + ".embedding_length", count("hidden_size"));
  writer.set_count(name_ + ".feed_forward_length", count("intermediate_size"));
  writer.set_count(name_ + ".attention.head_count", heads);
  writer.set_count(name_ + ".attention.head_count_kv",
                   whole_member(config_, "num_key_value_heads", heads));
  writer.set_count(name_ + ".attention.key_length", head_size_);
  writer.set_count(name_ + ".attention.value_length", head_size_);
  writer.set_float(name_ + ".attention.layer_norm_rms_epsilon",
                   member_or(config_, "rms_norm_eps", 1e-6));
  // Within its window a sliding-window model is a dense one, so the window bounds the context.
  writer.set_count(name_ + ".context_length", std::min(describe_rope(writer), sliding_window()));
  if (name_.starts_with("granite")) describe_granite(writer);
}

void Architecture::describe_granite(GgufWriter& writer) const {
  for (const auto& [from, to] : {std::pair{"attention_multiplier", ".attention.scale"},
                                 {"embedding_multiplier", ".embedding_scale"},
                                 {"residual_multiplier", ".residual_scale"},
                                 {"logits_scaling", ".logit_scale"}}) {
    writer.set_float(name_ + to, member_or(config_, from, 1.0));
  }
  if (name_ != "granitemoe") return;
  writer.set_count(name_ + ".expert_count", experts());
  writer.set_count(name_ + ".expert_used_count", count("num_experts_per_tok"));
}

size_t Architecture::experts() const {
  return name_ == "granitemoe" ? count("num_local_experts") : 1;
}

Footprint Architecture::footprint(std::optional<ggml_type> type, ggml_type kv_type) const {
  const auto bytes = [](ggml_type of, size_t values) {
    return values * ggml_type_size(of) / static_cast<size_t>(ggml_blck_size(of));
  };
  const auto own =
      member_or(config_, "dtype", member_or<std::string>(config_, "torch_dtype", "float16"));
  const ggml_type stored = type.value_or(own == "float32" ? GGML_TYPE_F32 : GGML_TYPE_F16);
  const size_t layers = count("num_hidden_layers");
  const size_t width = count("hidden_size");
  const size_t heads = count("num_attention_heads");
  const size_t keys = whole_member(config_, "num_key_value_heads", heads) * head_size_;
  const size_t layer = width * ((2 * heads * head_size_) + (2 * keys) +
                                (3 * experts() * count("intermediate_size")));
  // The native engine holds tied embeddings twice: as a table, and repacked as the output matrix.
  const size_t embeddings = 2 * count("vocab_size") * width;
  const size_t head_bytes = (head_size_ * (kv_type == GGML_TYPE_Q8_0 ? 1 : 2)) +
                            (kv_type == GGML_TYPE_F16 ? 0 : sizeof(float));
  GgufWriter unused;
  return {.weight_bytes = bytes(stored, layers * layer) +
                          bytes(stored == GGML_TYPE_Q4_0 ? GGML_TYPE_Q8_0 : stored, embeddings),
          .token_bytes = 2 * layers * keys / head_size_ * head_bytes,
          .max_context = std::min(describe_rope(unused), sliding_window()),
          .layers = layers};
}

size_t Architecture::describe_rope(GgufWriter& writer) const {
  const Json& scaling = member(config_, "rope_scaling");
  const Json& rope = scaling.is_null() ? member(config_, "rope_parameters") : scaling;
  const double base = member_or(rope, "rope_theta", member_or(config_, "rope_theta", 10000.0));
  const auto type = member_or(rope, "rope_type", member_or<std::string>(rope, "type", "default"));
  const std::string key = name_ + ".rope.";
  size_t context = count("max_position_embeddings");
  writer.set_float(key + "freq_base", base);
  writer.set_count(key + "dimension_count", head_size_);
  if (member_or(rope, "partial_rotary_factor", member_or(config_, "partial_rotary_factor", 1.0)) !=
      1) {
    throw not_importable("a model that rotates only part of each head");
  }

  if (type == "llama3") {
    add_llama3_factors(rope, base, head_size_, writer);
  } else if (type == "linear") {
    writer.set_text(key + "scaling.type", type);
    writer.set_float(key + "scaling.factor", rope.at("factor").get<double>());
  } else if (type == "yarn" && member_or(rope, "truncate", true) && !rope.contains("mscale")) {
    const auto factor = rope.at("factor").get<double>();
    const size_t trained = whole_member(rope, "original_max_position_embeddings", context);
    const double usual = 1 + (0.1 * std::log(factor));
    writer.set_text(key + "scaling.type", type);
    writer.set_float(key + "scaling.factor", factor);
    writer.set_count(key + "scaling.original_context_length", trained);
    writer.set_float(key + "scaling.attn_factor",
                     member_or(rope, "attention_factor", usual) / usual);
    writer.set_float(key + "scaling.yarn_beta_fast", member_or(rope, "beta_fast", 32.0));
    writer.set_float(key + "scaling.yarn_beta_slow", member_or(rope, "beta_slow", 1.0));
    context = std::max(context, whole_number(std::floor(static_cast<double>(trained) * factor),
                                             "the context that YaRN gives"));
  } else if (type != "default" && type != "dynamic") {
    // Dynamic scaling begins only past the context that we allow.
    throw not_importable("a model with this RoPE scaling: {}", dump_json(rope).substr(0, 200));
  }
  return context;
}

size_t Architecture::sliding_window() const {
  constexpr size_t kNone = std::numeric_limits<size_t>::max();
  const bool slides = member_or(config_, "use_sliding_window", name_ == "llama");
  return slides ? whole_member(config_, "sliding_window", kNone) : kNone;
}

void Architecture::add_tensor(const std::string& name, const TensorView& tensor,
                              std::optional<ggml_type> type, GgufWriter& writer) const {
  if (name.ends_with("rotary_emb.inv_freq")) return;
  const std::optional<std::string> target = gguf_tensor_name(name);
  if (!target) throw not_importable("the tensor {}, which a {} model lacks", name, name_);

  if (target->starts_with(fmt::format("blk.{}.", count("num_hidden_layers")))) {
    throw Error("the weights have more layers than num_hidden_layers in config.json");
  }

  // A router is small, and its rounding would change which experts run.
  const bool is_exact = tensor.rows == 1 || target->ends_with("ffn_gate_inp.weight");
  ggml_type stored = is_exact ? GGML_TYPE_F32 : type.value_or(tensor.type);
  // Four bits cost the most accuracy in the matrices that map tokens.
  if (stored == GGML_TYPE_Q4_0 && !target->starts_with("blk.")) stored = GGML_TYPE_Q8_0;
  if (tensor.columns % static_cast<size_t>(ggml_blck_size(stored)) != 0) stored = tensor.type;
  if (target->ends_with("_exps.weight"))
    return add_experts(*target, tensor, stored, experts(), writer);

  // transformers rotates dimension i of a head with i + half. GGUF's Llamas rotate neighbours, so
  // the outputs of their query and key projections are interleaved.
  const bool interleaves =
      !name_.starts_with("qwen") &&
      (name.find(".q_proj.") != std::string::npos || name.find(".k_proj.") != std::string::npos);
  const size_t size = head_size_;
  if (interleaves &&
      (size % 2 != 0 || (tensor.rows == 1 ? tensor.columns : tensor.rows) % size != 0)) {
    throw Error("the shape of tensor {} does not match config.json", name);
  }
  const auto origin = [=](size_t index) {
    const size_t within = index % size;
    return interleaves ? index - within + (within / 2) + (within % 2 * size / 2) : index;
  };
  writer.add_tensor(*target, stored, tensor.rows, tensor.columns, [=](size_t row, float* out) {
    tensor.read_row(origin(row), out);
    if (tensor.rows > 1) return;
    const std::vector<float> original(out, out + tensor.columns);
    for (size_t i = 0; i < tensor.columns; ++i) out[i] = original[origin(i)];
  });
}

size_t Architecture::count(const std::string& key) const {
  const size_t number = whole_member(config_, key, 0);
  if (number == 0) throw Error("config.json needs a positive whole number for {}", key);
  return number;
}

}  // namespace reprise
