#include "bench/random_model.h"

#include <fmt/format.h>
#include <llama.h>

#include <algorithm>
#include <cstring>

#include "model/chat_template.h"

namespace reprise::bench {
namespace {

// A whole number of blocks in every type.
constexpr size_t kPieceValues = 256;
constexpr size_t kPoolPieces = 512;

constexpr const char* kChatMl =
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}<tool_call>\n"
    R"({"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}})"
    "\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

// The words a to z, then aa to zz, and so on, from 1.
std::string word_numbered(size_t number) {
  std::string word;
  for (; number > 0; number = (number - 1) / 26)
    word += static_cast<char>('a' + ((number - 1) % 26));
  return word;
}

}  // namespace

RandomModel::RandomModel(std::string architecture, size_t vocabulary)
    : architecture_(std::move(architecture)) {
  writer_.set_text("general.architecture", architecture_);
  add_vocabulary(vocabulary);
}

// SentencePiece needs no list of merges: it joins any two pieces that make a token.
void RandomModel::add_vocabulary(size_t size) {
  std::vector<std::string> tokens = {"<unk>", "<|im_start|>", "<|im_end|>"};
  std::vector<int32_t> types(tokens.size(), LLAMA_TOKEN_TYPE_CONTROL);
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  types.resize(tokens.size(), LLAMA_TOKEN_TYPE_BYTE);
  for (size_t i = 1; tokens.size() < size; ++i)
    tokens.push_back((i % 2 == 1 ? "\u2581" : "") + word_numbered(i / 2));
  types.resize(size, LLAMA_TOKEN_TYPE_NORMAL);

  writer_.set_text("tokenizer.ggml.model", "llama");
  writer_.set_texts("tokenizer.ggml.tokens", tokens);
  gguf_set_arr_data(writer_.metadata(), "tokenizer.ggml.token_type", GGUF_TYPE_INT32, types.data(),
                    size);
  writer_.set_count("tokenizer.ggml.bos_token_id", 1);
  writer_.set_count("tokenizer.ggml.eos_token_id", 2);
  writer_.set_flag("tokenizer.ggml.add_bos_token", false);
  writer_.set_flag("tokenizer.ggml.add_space_prefix", false);
  writer_.set_text(kChatTemplateKey, kChatMl);
}

void RandomModel::set_counts(std::initializer_list<std::pair<const char*, size_t>> counts) {
  for (const auto& [key, count] : counts) writer_.set_count(full_key(key), count);
}

void RandomModel::set_float(const char* key, double value) {
  writer_.set_float(full_key(key), value);
}

const std::string& RandomModel::pool(ggml_type type, double deviation) {
  std::string& encoded = pools_[{type, deviation}];
  if (!encoded.empty()) return encoded;
  std::vector<float> values(kPoolPieces * kPieceValues);
  std::normal_distribution<float> normal(0, static_cast<float>(deviation));
  std::ranges::generate(values, [&] { return normal(random_); });
  encoded.resize(kPoolPieces * ggml_row_size(type, kPieceValues));
  ggml_quantize_chunk(type, values.data(), encoded.data(), 0, kPoolPieces, kPieceValues, nullptr);
  return encoded;
}

void RandomModel::add_random(const std::string& name, ggml_type type, size_t rows, size_t columns,
                             double deviation, size_t experts) {
  if (columns % static_cast<size_t>(ggml_blck_size(type)) != 0) type = GGML_TYPE_Q8_0;
  const size_t row_bytes = ggml_row_size(type, static_cast<int64_t>(columns));
  const size_t piece_bytes = ggml_row_size(type, kPieceValues);
  const char* pieces = pool(type, deviation).data();
  const auto fill = [=, this](size_t /*row*/, char* out) {
    for (size_t done = 0; done < row_bytes; done += piece_bytes) {
      std::memcpy(out + done, pieces + (random_() % kPoolPieces * piece_bytes),
                  std::min(piece_bytes, row_bytes - done));
    }
  };
  writer_.add_encoded_tensor(name, type, experts * rows, columns, fill, experts);
}

void RandomModel::add_constant(const std::string& name, double value, size_t columns, size_t rows) {
  writer_.add_tensor(name, GGML_TYPE_F32, rows, columns, [=](size_t /*row*/, float* out) {
    std::fill_n(out, columns, static_cast<float>(value));
  });
}

}  // namespace reprise::bench
