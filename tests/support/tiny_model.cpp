#include "support/tiny_model.h"

#include <fmt/format.h>
#include <llama.h>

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

class Builder {
 public:
  explicit Builder(const TinyModel& model) : model_(model) {}

  void count(const std::string& key, size_t value) {
    writer.set_count(model_.architecture + "." + key, value);
  }

  void random(const std::string& name, ggml_type type, size_t rows, size_t columns, float mean,
              float spread) {
    writer.add_tensor(name, type, rows, columns, [=, seed = ++tensors_](size_t row, float* out) {
      std::minstd_rand generator(static_cast<unsigned>((seed * 100'003) + (row * 7919)));
      generator.discard(3);
      std::uniform_real_distribution<float> uniform(mean - spread, mean + spread);
      for (size_t i = 0; i < columns; ++i) out[i] = uniform(generator);
    });
  }

  void matrix(const std::string& name, size_t rows, size_t columns) {
    random(name + ".weight", model_.type, rows, columns, 0,
           2 / std::sqrt(static_cast<float>(columns)));
  }

  void norm(const std::string& name, size_t size) {
    random(name + ".weight", GGML_TYPE_F32, 1, size, 1, 0.3F);
  }

  void attention(const std::string& block) {
    const size_t queries = model_.heads * model_.head_size;
    const size_t keys = model_.kv_heads * model_.head_size;
    for (const auto& [name, rows] :
         {std::pair{"attn_q", queries}, {"attn_k", keys}, {"attn_v", keys}}) {
      matrix(block + name, rows, model_.width);
      if (model_.architecture == "qwen2")
        random(block + name + ".bias", GGML_TYPE_F32, 1, rows, 0, 0.5F);
    }
    matrix(block + "attn_output", model_.width, queries);
    if (model_.architecture != "llama" && model_.architecture != "qwen2") {
      norm(block + "attn_q_norm", model_.head_size);
      norm(block + "attn_k_norm", model_.head_size);
    }
  }

  void feed_forward(const std::string& block) {
    norm(block + "ffn_norm", model_.width);
    matrix(block + "ffn_gate", model_.inner_width, model_.width);
    matrix(block + "ffn_up", model_.inner_width, model_.width);
    matrix(block + "ffn_down", model_.width, model_.inner_width);
  }

  void convolution(const std::string& block) {
    random(block + "shortconv.conv.weight", GGML_TYPE_F32, model_.width, 3, 0, 1);
    matrix(block + "shortconv.in_proj", 3 * model_.width, model_.width);
    matrix(block + "shortconv.out_proj", model_.width, model_.width);
  }

  void state_space(const std::string& block) {
    const size_t inner = 2 * model_.width;
    matrix(block + "ssm_in", 2 * inner, model_.width);
    random(block + "ssm_conv1d.weight", GGML_TYPE_F32, inner, 4, 0, 1);
    random(block + "ssm_conv1d.bias", GGML_TYPE_F32, 1, inner, 0, 0.1F);
    matrix(block + "ssm_x", kStepRank + (2 * kStateSize), inner);
    matrix(block + "ssm_dt", inner, kStepRank);
    // Small steps and a slow decay, so that the state remembers hundreds of tokens.
    random(block + "ssm_dt.bias", GGML_TYPE_F32, 1, inner, -2, 0.5F);
    random(block + "ssm_a", GGML_TYPE_F32, inner, kStateSize, -0.03F, 0.029F);
    random(block + "ssm_d", GGML_TYPE_F32, 1, inner, 0, 1);
    matrix(block + "ssm_out", model_.width, inner);
  }

  void long_rope() {
    writer.set_text(model_.architecture + ".rope.scaling.type", "longrope");
    count("rope.scaling.original_context_length", model_.original_context);
    random("rope_factors_short.weight", GGML_TYPE_F32, 1, model_.head_size / 2, 1, 0);
    random("rope_factors_long.weight", GGML_TYPE_F32, 1, model_.head_size / 2, 4, 0);
  }

  GgufWriter writer;

 private:
  const TinyModel& model_;
  size_t tensors_ = 0;
};

}  // namespace

void TinyModel::write(const std::filesystem::path& path) const {
  const bool slides = architecture == "gemma3";
  const bool is_hybrid = architecture == "lfm2";
  const bool recurs = architecture == "mamba";
  // The last layer of each repeat attends to all tokens.
  const size_t repeat = slides ? 6 : (is_hybrid ? 3 : 1);
  const size_t blocks = ceil_div(layers, repeat) * repeat;
  std::vector<int32_t> layer_kv_heads(blocks,
                                      recurs || is_hybrid ? 0 : static_cast<int32_t>(kv_heads));
  for (size_t last = repeat - 1; last < blocks && !recurs; last += repeat)
    layer_kv_heads[last] = static_cast<int32_t>(kv_heads);

  Builder builder(*this);
  builder.writer.set_text("general.architecture", architecture);
  builder.count("context_length", context);
  builder.count("block_count", blocks);
  builder.count("embedding_length", width);
  builder.count("feed_forward_length", inner_width);
  builder.count("attention.head_count", heads);
  builder.count("attention.head_count_kv", kv_heads);
  builder.count("attention.key_length", head_size);
  builder.count("attention.value_length", head_size);
  builder.writer.set_float(architecture + ".attention.layer_norm_rms_epsilon", 1e-5);
  if (slides) builder.count("attention.sliding_window", window);
  if (is_hybrid) {
    builder.count("shortconv.l_cache", 3);
    gguf_set_arr_data(builder.writer.metadata(), "lfm2.attention.head_count_kv", GGUF_TYPE_INT32,
                      layer_kv_heads.data(), blocks);
  }
  if (recurs) {
    builder.count("ssm.conv_kernel", 4);
    builder.count("ssm.inner_size", 2 * width);
    builder.count("ssm.state_size", kStateSize);
    builder.count("ssm.time_step_rank", kStepRank);
  }
  const size_t vocabulary = std::max(kTinyVocabulary + control_tokens.size(), least_vocabulary);
  add_vocabulary(builder.writer, control_tokens, vocabulary);

  builder.matrix("token_embd", vocabulary, width);
  if (!is_tied) builder.matrix("output", vocabulary, width);
  builder.norm(is_hybrid ? "token_embd_norm" : "output_norm", width);
  for (size_t layer = 0; layer < blocks; ++layer) {
    const std::string block = fmt::format("blk.{}.", layer);
    builder.norm(block + "attn_norm", width);
    if (recurs) {
      builder.state_space(block);
      continue;
    }
    layer_kv_heads[layer] > 0 ? builder.attention(block) : builder.convolution(block);
    builder.feed_forward(block);
    if (slides) {
      builder.norm(block + "post_attention_norm", width);
      builder.norm(block + "post_ffw_norm", width);
    }
  }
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
