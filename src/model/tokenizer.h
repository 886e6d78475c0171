#pragma once

#include <llama-cpp.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/prompt_image.h"
#include "base/text_cache.h"
#include "base/tokens.h"
#include "model/gguf_file.h"
#include "model/markers.h"

namespace reprise {

/// Marks a SentencePiece vocabulary that puts a space before a prompt's first text only, and only
/// if it has none. GGUF has no key for that, and libllama puts one after every control token.
constexpr const char* kSpaceFirstOnlyKey = "reprise.tokenizer.space_first_only";

/// The tokens of recent stretches of text, so that a warm prompt is tokenised only where it is new.
using StretchCache = TextCache<Token>;

struct EncodeOptions {
  /// Open with the model's start token, if it uses one and the text does not have it already.
  bool add_start = false;
  /// Parts of the text have been through `Markers::escape`.
  bool escaped = false;
  /// Where to remember stretches, if anywhere, and in which namespace.
  StretchCache* cache = nullptr;
  std::string_view cache_namespace;
  /// Places in the text. Each is replaced by the number of tokens that lie wholly before it.
  std::span<size_t> cuts;
  /// If set, it appends the tokens for each `Markers::image` in the text.
  std::function<void(size_t number, Tokens& tokens)> append_image;
};

/// The tokens for filling in the middle. Each is empty where the model has no such token.
struct InfillSpellings {
  std::string prefix, suffix, middle, repository, file;
};

/// The model's vocabulary. We find the markers, and libllama tokenises the stretches between them.
/// Safe to use from any thread.
class Tokenizer {
 public:
  /// `chat_template` is the source of those in use, whose tags are markers.
  Tokenizer(const GgufFile& file, std::string_view chat_template);

  /// Takes valid UTF-8. The worst text costs microseconds for each of its bytes, so callers bound
  /// its size.
  Tokens encode(std::string_view text, const EncodeOptions& options = {}) const;

  /// A token's bytes, which need not be whole characters. A control token's are its spelling, and
  /// an image's tokens have none.
  const std::string& piece(Token token) const {
    static const std::string none;
    return is_image_token(token) ? none : pieces_[static_cast<size_t>(token)];
  }
  bool is_control(Token token) const {
    return !is_image_token(token) && is_control_[static_cast<size_t>(token)];
  }
  bool ends_reply(Token token) const { return llama_vocab_is_eog(vocab_, token); }

  size_t size() const { return pieces_.size(); }
  const Markers& markers() const { return markers_; }
  /// Whether a text's first word comes out with a space before it.
  bool prefixes_space() const { return prefixes_space_; }

  /// Empty where the model has no such token.
  std::string start_spelling() const { return spelling(llama_vocab_bos(vocab_)); }
  std::string end_spelling() const { return spelling(llama_vocab_eos(vocab_)); }
  InfillSpellings infill_spellings() const;

 private:
  void append_stretch(std::string_view text, bool is_first, const EncodeOptions& options,
                      Tokens& tokens) const;
  std::string spelling(Token token) const;
  Tokens encode_plain(std::string_view text) const;

  llama_model_ptr model_;
  const llama_vocab* vocab_ = nullptr;
  std::vector<std::string> pieces_;
  std::vector<bool> is_control_;
  Markers markers_;
  bool prefixes_space_ = false;
  bool space_first_only_ = false;
  bool composes_ = false;
};

}  // namespace reprise
