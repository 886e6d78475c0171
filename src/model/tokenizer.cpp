#include "model/tokenizer.h"

#include <algorithm>
#include <cstdio>
#include <unordered_set>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "model/libllama.h"
#include "model/windowed_encoder.h"

namespace reprise {
namespace {

constexpr const char* kTypesKey = "tokenizer.ggml.token_type";
constexpr const char* kAddSpaceKey = "tokenizer.ggml.add_space_prefix";

// libllama aborts, instead of failing, on some damaged vocabularies.
void check_vocabulary(const GgufFile& file, const std::vector<std::string>& spellings,
                      size_t types) {
  const std::unordered_set<std::string_view> distinct(spellings.begin(), spellings.end());
  if (spellings.empty() || distinct.size() != spellings.size() ||
      (types != 0 && types != spellings.size())) {
    throw Error("{} has a missing or damaged vocabulary", file.path().string());
  }
}

// Loads the vocabulary with our token types. Without `adds_space`, libllama never adds one.
llama_model_ptr load_vocabulary(const GgufFile& file, const std::vector<int32_t>& types,
                                bool adds_space) {
  const gguf_context_ptr copy(gguf_init_empty());
  gguf_set_kv(copy.get(), file.metadata());
  gguf_remove_key(copy.get(), "split.count");
  if (!adds_space) gguf_set_val_bool(copy.get(), kAddSpaceKey, false);
  if (!types.empty()) {
    gguf_set_arr_data(copy.get(), kTypesKey, GGUF_TYPE_INT32, types.data(), types.size());
  }
  const FileHandle scratch(std::tmpfile());
  if (!scratch || !gguf_write_to_file_ptr(copy.get(), scratch.get(), true) ||
      std::fseek(scratch.get(), 0, SEEK_SET) != 0) {
    throw Error("cannot write a temporary file; is /tmp full or read-only?");
  }

  capture_ggml_log();
  llama_model_params params = params_without_weights();
  params.vocab_only = true;
  llama_model_ptr model(llama_model_load_from_file_ptr(scratch.get(), params));
  if (!model) {
    throw Error("cannot load the vocabulary of {}: {}", file.path().string(), first_ggml_error());
  }
  return model;
}

std::string read_piece(const llama_vocab* vocab, Token token) {
  const int32_t size = -llama_token_to_piece(vocab, token, nullptr, 0, 0, true);
  std::string piece(static_cast<size_t>(size), '\0');
  llama_token_to_piece(vocab, token, piece.data(), size, 0, true);
  return piece;
}

}  // namespace

Tokenizer::Tokenizer(const GgufFile& file, std::string_view chat_template) {
  const std::vector<std::string> spellings = file.texts("tokenizer.ggml.tokens");
  std::vector<int32_t> types = file.integers(kTypesKey);
  check_vocabulary(file, spellings, types.size());

  // libllama matches a user-defined token in any text. Those that the template writes are tags, and
  // must not match in a client's text, so it is told that they are control tokens.
  std::unordered_set<Token> tags;
  for (size_t id = 0; id < types.size(); ++id) {
    if (types[id] == LLAMA_TOKEN_TYPE_USER_DEFINED &&
        spellings[id].find_first_of("<[") != std::string::npos &&
        chat_template.find(spellings[id]) != std::string::npos) {
      types[id] = LLAMA_TOKEN_TYPE_CONTROL;
      tags.insert(static_cast<Token>(id));
    }
  }
  space_first_only_ = file.number(kSpaceFirstOnlyKey).value_or(0) != 0;
  model_ = load_vocabulary(file, types, !space_first_only_);
  vocab_ = llama_model_get_vocab(model_.get());

  for (Token token = 0; token < llama_vocab_n_tokens(vocab_); ++token) {
    pieces_.push_back(read_piece(vocab_, token));
    const bool is_special = (llama_vocab_get_attr(vocab_, token) &
                             (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) != 0;
    is_control_.push_back(is_special && !tags.contains(token));
    if (is_special) markers_.add(spellings[static_cast<size_t>(token)], token, is_control_.back());
  }

  prefixes_space_ = llama_vocab_type(vocab_) == LLAMA_VOCAB_TYPE_SPM &&
                    file.number(kAddSpaceKey).value_or(1) != 0;
  // Qwen's tokenizers normalise their input, and libllama leaves that step out.
  composes_ = file.text("tokenizer.ggml.pre").value_or("").starts_with("qwen");
}

Tokens Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  Tokens tokens;
  std::vector<size_t> counts(options.cuts.size());
  size_t start = 0;
  const auto append = [&](std::string_view stretch) {
    const size_t before = tokens.size();
    append_stretch(stretch, start == 0, options, tokens);
    for (size_t index = 0; index < counts.size(); ++index) {
      if (options.cuts[index] < start) continue;
      counts[index] = tokens.size();
      const size_t cut = options.cuts[index] - start;
      if (cut >= trim_end(stretch).size()) continue;
      Tokens head;
      append_stretch(stretch.substr(0, cut), start == 0, options, head);
      counts[index] = before + common_prefix(head, TokenSpan(tokens).subspan(before));
    }
  };
  Markers::ImagePlace image =
      options.append_image ? Markers::find_image(text) : Markers::ImagePlace();
  for (size_t at = markers_.skip(text, 0); at < text.size(); at = markers_.skip(text, at)) {
    if (at == image.begin) {
      append(text.substr(start, at - start));
      options.append_image(image.number, tokens);
      start = at = image.end;
      image = Markers::find_image(text, at);
      continue;
    }
    const std::optional<Marker> marker = markers_.match(text.substr(at));
    if (!marker) {
      ++at;
      continue;
    }
    const llama_token_attr attributes = llama_vocab_get_attr(vocab_, marker->token);
    const std::string_view before = text.substr(start, at - start);
    append((attributes & LLAMA_TOKEN_ATTR_LSTRIP) != 0 ? trim_end(before) : before);
    tokens.push_back(marker->token);
    at += marker->size;
    if ((attributes & LLAMA_TOKEN_ATTR_RSTRIP) != 0) {
      at = text.size() - trim_start(text.substr(at)).size();
    }
    start = at;
  }
  append(text.substr(start));

  const Token first = llama_vocab_bos(vocab_);
  if (options.add_start && llama_vocab_get_add_bos(vocab_) && first != LLAMA_TOKEN_NULL &&
      (tokens.empty() || tokens.front() != first)) {
    tokens.insert(tokens.begin(), first);
    for (size_t& count : counts) ++count;
  }
  std::ranges::copy(counts, options.cuts.begin());
  return tokens;
}

void Tokenizer::append_stretch(std::string_view text, bool is_first, const EncodeOptions& options,
                               Tokens& tokens) const {
  if (text.empty()) return;
  std::string plain = options.escaped ? Markers::unescape(text) : std::string(text);
  if (space_first_only_ && is_first && !plain.starts_with(' ')) plain.insert(0, " ");
  if (options.cache != nullptr && options.cache->append(options.cache_namespace, plain, tokens))
    return;
  const size_t before = tokens.size();
  const WindowedEncoder encoder{[this](std::string_view part) { return encode_plain(part); },
                                pieces_, prefixes_space_ && !space_first_only_};
  encoder.append(composes_ ? compose_unicode(plain) : plain, tokens);
  if (options.cache != nullptr)
    options.cache->add(options.cache_namespace, plain, TokenSpan(tokens).subspan(before));
}

Tokens Tokenizer::encode_plain(std::string_view text) const {
  Tokens tokens(text.size() + 1);
  const auto tokenize = [&] {
    return llama_tokenize(vocab_, text.data(), static_cast<int32_t>(text.size()), tokens.data(),
                          static_cast<int32_t>(tokens.size()), false, false);
  };
  int32_t count = tokenize();
  if (count < 0) {  // The room that it needs, negated.
    tokens.resize(static_cast<size_t>(-count));
    count = tokenize();
  }
  tokens.resize(static_cast<size_t>(count));
  return tokens;
}

std::string Tokenizer::spelling(Token token) const {
  return token == LLAMA_TOKEN_NULL ? "" : piece(token);
}

InfillSpellings Tokenizer::infill_spellings() const {
  return {spelling(llama_vocab_fim_pre(vocab_)), spelling(llama_vocab_fim_suf(vocab_)),
          spelling(llama_vocab_fim_mid(vocab_)), spelling(llama_vocab_fim_rep(vocab_)),
          spelling(llama_vocab_fim_sep(vocab_))};
}

}  // namespace reprise
