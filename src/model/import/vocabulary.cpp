#include "model/import/vocabulary.h"

#include <llama.h>

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "model/chat_template.h"
#include "model/import/not_importable.h"
#include "model/import/whole_number.h"
#include "model/tokenizer.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

struct Vocabulary {
  std::vector<std::string> spellings;
  std::vector<int32_t> types;
  std::unordered_map<std::string, size_t> ids;
};

// A stage of a tokenizer is one step, or a sequence of them under `list`.
Json steps(const Json& stage, std::string_view list) {
  if (stage.is_null()) return Json::array();
  return member(stage, "type") == "Sequence" ? member(stage, list) : Json::array({stage});
}

Json find_step(const Json& stage, std::string_view list, const char* type) {
  for (const Json& step : steps(stage, list)) {
    if (member(step, "type") == type) return step;
  }
  return nullptr;
}

Vocabulary read_vocabulary(const Json& tokenizer, const Json& config, bool has_byte_tokens) {
  constexpr size_t kMaxVocabulary = 1 << 22;
  const size_t size = whole_number(config.at("vocab_size"), "vocab_size", kMaxVocabulary);
  Vocabulary vocabulary;
  for (size_t id = 0; id < size; ++id) vocabulary.spellings.push_back(fmt::format("[PAD{}]", id));
  vocabulary.types.assign(size, LLAMA_TOKEN_TYPE_UNUSED);
  const auto add = [&](const std::string& spelling, const Json& given, llama_token_type type) {
    const size_t id = whole_number(given, "a token's id");
    if (id >= size) throw Error("the tokenizer has a token {}, but vocab_size is {}", id, size);
    vocabulary.spellings[id] = spelling;
    vocabulary.types[id] = type;
    vocabulary.ids[spelling] = id;
  };
  for (const auto& [spelling, id] : tokenizer.at("model").at("vocab").items()) {
    const bool is_byte = has_byte_tokens && spelling.size() == 6 && spelling.starts_with("<0x");
    add(spelling, id, is_byte ? LLAMA_TOKEN_TYPE_BYTE : LLAMA_TOKEN_TYPE_NORMAL);
  }
  for (const Json& token : member(tokenizer, "added_tokens")) {
    add(token.at("content").get<std::string>(), token.at("id"),
        member_or(token, "special", false) ? LLAMA_TOKEN_TYPE_CONTROL
                                           : LLAMA_TOKEN_TYPE_USER_DEFINED);
  }
  return vocabulary;
}

void add_tokens(const Vocabulary& vocabulary, GgufWriter& writer) {
  writer.set_texts("tokenizer.ggml.tokens", vocabulary.spellings);
  gguf_set_arr_data(writer.metadata(), "tokenizer.ggml.token_type", GGUF_TYPE_INT32,
                    vocabulary.types.data(), vocabulary.types.size());
}

// Each merge as "left right", the first to apply first.
std::vector<std::string> read_merges(const Json& tokenizer) {
  std::vector<std::string> merges;
  for (const Json& merge : tokenizer.at("model").at("merges")) {
    merges.push_back(merge.is_string()
                         ? merge.get<std::string>()
                         : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>());
  }
  return merges;
}

// libllama knows the ways of cutting text into words by name.
std::string pre_tokenizer_name(const Json& tokenizer) {
  const auto with_digits = [](std::string_view digits) {
    return fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{})"
                       R"(| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                       digits);
  };
  std::vector<std::string> cuts;
  for (const Json& step : steps(member(tokenizer, "pre_tokenizer"), "pretokenizers")) {
    const auto type = step.at("type").get<std::string>();
    if (type == "Split") {
      cuts.push_back(member_or<std::string>(step.at("pattern"), "Regex", ""));
    } else if (type == "Digits" && member_or(step, "individual_digits", false)) {
      cuts.emplace_back("digits");
    } else if (type != "ByteLevel" || member_or(step, "add_prefix_space", false)) {
      cuts.push_back(type);
    } else if (member_or(step, "use_regex", true)) {
      cuts.emplace_back("words");
    }
  }
  using Cuts = std::vector<std::string>;
  if (cuts == Cuts{"words"}) return "gpt-2";
  if (cuts == Cuts{"digits", "words"}) return "smollm";
  if (cuts == Cuts{with_digits(R"(\p{N}{1,3})")}) return "llama-bpe";
  if (cuts == Cuts{with_digits(R"(\p{N})")}) return "qwen2";
  if (cuts.size() == 1 &&
      cuts[0].ends_with(R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
                        R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)")) {
    return "tekken";
  }
  throw not_importable("this model's pre-tokenizer");
}

void add_sentencepiece(const Json& tokenizer, const Vocabulary& vocabulary, GgufWriter& writer) {
  // libllama joins the pair that makes the best-scored token, so a score is a merge's rank,
  // negated.
  constexpr float kNeverMerged = -1e9F;
  std::vector<float> scores(vocabulary.spellings.size(), kNeverMerged);
  for (float score = 0; std::string merge : read_merges(tokenizer)) {
    std::erase(merge, ' ');
    if (const auto id = vocabulary.ids.find(merge); id != vocabulary.ids.end()) {
      scores[id->second] = std::max(scores[id->second], --score);
    }
  }
  writer.set_text("tokenizer.ggml.model", "llama");
  gguf_set_arr_data(writer.metadata(), "tokenizer.ggml.scores", GGUF_TYPE_FLOAT32, scores.data(),
                    scores.size());

  const Json metaspace =
      find_step(member(tokenizer, "pre_tokenizer"), "pretokenizers", "Metaspace");
  const bool prepends =
      !find_step(member(tokenizer, "normalizer"), "normalizers", "Prepend").is_null();
  const auto scheme = member_or<std::string>(metaspace, "prepend_scheme",
                                             prepends || !metaspace.is_null() ? "always" : "never");
  writer.set_flag("tokenizer.ggml.add_space_prefix", scheme != "never");
  writer.set_flag(kSpaceFirstOnlyKey, scheme == "first");
}

void add_special_tokens(const Vocabulary& vocabulary, const Json& settings, const Json& config,
                        const Json& generation, GgufWriter& writer) {
  // The tokenizer's own choice comes first, because its template prints that one.
  const auto candidates = [&](const std::string& role) {
    std::vector<size_t> ids;
    const Json& token = member(settings, role + "_token");
    const Json& spelling = token.is_object() ? member(token, "content") : token;
    if (spelling.is_string() && vocabulary.ids.contains(spelling.get<std::string>())) {
      ids.push_back(vocabulary.ids.at(spelling.get<std::string>()));
    }
    for (const Json* source : {&generation, &config}) {
      for (const Json& id : member(*source, role + "_token_id")) {
        if (id.is_number_unsigned() && std::ranges::count(ids, id.get<size_t>()) == 0) {
          ids.push_back(id.get<size_t>());
        }
      }
    }
    return ids;
  };
  const auto assign = [&](const std::vector<size_t>& ids, const std::vector<std::string>& roles) {
    for (size_t i = 0; i < std::min(ids.size(), roles.size()); ++i) {
      writer.set_count("tokenizer.ggml." + roles[i] + "_token_id", ids[i]);
    }
  };
  assign(candidates("bos"), {"bos"});
  assign(candidates("eos"), {"eos", "eot", "eom"});
}

bool opens_with_start_token(const Json& tokenizer) {
  const Json frame =
      find_step(member(tokenizer, "post_processor"), "processors", "TemplateProcessing");
  return !frame.is_null() && frame.at("single").at(0).contains("SpecialToken");
}

// As in transformers, any template in a file of its own replaces all in the settings.
void add_chat_templates(const fs::path& folder, const Json& settings, GgufWriter& writer) {
  std::map<std::string, std::string> templates;
  for (const auto& [name, file] :
       {std::pair{"default", kChatTemplateFile}, {"tool_use", kToolTemplateFile}}) {
    if (fs::exists(folder / file)) templates[name] = MappedFile(folder / file).text();
  }
  const Json& listed = member(settings, "chat_template");
  if (templates.empty() && listed.is_string()) templates["default"] = listed.get<std::string>();
  if (templates.empty() && listed.is_array()) {
    for (const Json& named : listed)
      templates[named.at("name").get<std::string>()] = named.at("template").get<std::string>();
  }
  if (templates.contains("default")) writer.set_text(kChatTemplateKey, templates["default"]);
  if (templates.contains("tool_use")) writer.set_text(kToolTemplateKey, templates["tool_use"]);
}

}  // namespace

void add_vocabulary(const fs::path& folder, const Json& config, const Json& generation,
                    GgufWriter& writer) {
  const Json tokenizer = read_json_file(folder / "tokenizer.json");
  const fs::path settings_file = folder / "tokenizer_config.json";
  const Json settings = fs::exists(settings_file) ? read_json_file(settings_file) : Json();
  if (!member(tokenizer, "model", "merges").is_array()) {
    throw not_importable("{}: tokenizer.json has no BPE model", folder.string());
  }
  const bool is_sentencepiece = member_or(tokenizer.at("model"), "byte_fallback", false);
  const Vocabulary vocabulary = read_vocabulary(tokenizer, config, is_sentencepiece);
  add_tokens(vocabulary, writer);
  if (is_sentencepiece) {
    add_sentencepiece(tokenizer, vocabulary, writer);
  } else {
    writer.set_text("tokenizer.ggml.model", "gpt2");
    writer.set_text("tokenizer.ggml.pre", pre_tokenizer_name(tokenizer));
    writer.set_texts("tokenizer.ggml.merges", read_merges(tokenizer));
  }
  writer.set_flag("tokenizer.ggml.add_bos_token", opens_with_start_token(tokenizer));
  add_special_tokens(vocabulary, settings, config, generation, writer);
  add_chat_templates(folder, settings, writer);
}

void add_word_pieces(const fs::path& folder, const Json& config, GgufWriter& writer) {
  const Json tokenizer = read_json_file(folder / "tokenizer.json");
  if (member(tokenizer, "model", "type") != "WordPiece" ||
      member(tokenizer, "normalizer", "lowercase") != true)
    throw Error("cannot import {}: its tokenizer is not an uncased WordPiece", folder.string());
  Vocabulary vocabulary = read_vocabulary(tokenizer, config, false);
  // GGUF marks the pieces that start a word, and not those that go on.
  for (size_t id = 0; id < vocabulary.types.size(); ++id) {
    std::string& piece = vocabulary.spellings[id];
    if (vocabulary.types[id] == LLAMA_TOKEN_TYPE_NORMAL)
      piece = piece.starts_with("##") ? piece.substr(2) : fmt::format("\u2581{}", piece);
  }
  add_tokens(vocabulary, writer);
  writer.set_text("tokenizer.ggml.model", "bert");
  for (const auto& [role, spelling] :
       {std::pair{"bos", "[CLS]"}, {"eos", "[SEP]"}, {"unknown", "[UNK]"}})
    writer.set_count(fmt::format("tokenizer.ggml.{}_token_id", role), vocabulary.ids.at(spelling));
}

}  // namespace reprise
