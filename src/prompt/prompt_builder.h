#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/request.h"
#include "model/model.h"
#include "prompt/reply_parser.h"
#include "prompt/template_traits.h"

namespace reprise {

/// Real text has about four bytes a token. Past this, it is refused without being counted.
constexpr size_t max_text_bytes(size_t context) {
  return std::max<size_t>(16 * context, 256 << 10);
}

/// What a cache marker asks to keep.
struct MarkedPrefix {
  size_t tokens = 0;
  int64_t seconds = 0;
};

struct BuiltPrompt {
  Tokens tokens;
  /// The shortest first. Each leaves at least one token.
  std::vector<MarkedPrefix> marked;
  ReplyParser::Start start = ReplyParser::Start::kFresh;
  std::vector<PromptImage> images;
};

/// Appends an image's tokens to a prompt's. Throws RequestError.
using AppendImage = std::function<PromptImage(const std::shared_ptr<const Image>& image,
                                              std::string_view cache_namespace, Tokens& tokens)>;

/// Makes the tokens that the model sees. They depend on the prompt and the model alone, and on the
/// clock where the template prints a date. Safe to use from any thread.
class PromptBuilder {
 public:
  /// `now` gives Unix seconds. A prompt must leave room for a reply within `context`.
  PromptBuilder(const Model& model, size_t context, std::function<int64_t()> now,
                RequestDefaults defaults = {}, AppendImage append_image = nullptr);

  /// Of the template for conversations with tools.
  const TemplateTraits& traits() const { return tool_traits_; }
  const ReplyFormat& format() const { return tool_traits_.format; }

  /// `cache_namespace` is the request's namespace in the cache. Throws RequestError if the template
  /// refuses the conversation, or if the result is empty or too long.
  BuiltPrompt build(const Prompt& prompt, std::string_view cache_namespace) const;

  /// The text that the tokens of a conversation's prompt are made from, with a tag for each image.
  std::string text(const Conversation& conversation) const;

  /// The tokens that ask for the text between `prefix` and a suffix. Throws RequestError if the
  /// model has no tokens for that.
  Tokens infill_prompt(const std::string& prefix, const Infill& infill) const;

  /// The length of a prompt, even one that is too long for the context.
  size_t count(const Conversation& conversation, std::string_view cache_namespace) const;

  /// The tokens that a conversation starts with if it starts with `opening`, whatever the next
  /// message says. Throws as `build` does.
  BuiltPrompt build_opening(Conversation opening, std::string_view cache_namespace) const;

  /// The tokens of `as_copied_into_calls`, to draft from.
  Tokens copied_tokens(const Conversation& conversation, std::string_view cache_namespace) const;

 private:
  BuiltPrompt tokenize(const Conversation& conversation, std::string_view cache_namespace) const;
  ReplyParser::Start open_reply(const Conversation& conversation, std::string& text) const;
  std::string render(const Conversation& conversation, bool pointing, int64_t now) const;
  std::vector<size_t> place_markers(const Conversation& conversation, size_t count, size_t size,
                                    int64_t now) const;
  void check_bytes(size_t bytes, const char* field) const;
  void check_length(size_t tokens, const char* field) const;

  const Model& model_;
  size_t context_;
  std::function<int64_t()> now_;
  RequestDefaults defaults_;
  AppendImage append_image_;
  Json fixed_variables_;
  TemplateTraits traits_;
  TemplateTraits tool_traits_;
  mutable StretchCache stretches_;
};

/// Where a prompt's messages may begin or end: before each of its control tokens.
std::vector<size_t> message_boundaries(const Model& model, TokenSpan prompt);

/// Throws RequestError, naming `field`, if the vocabulary has no such token.
void check_token(const Model& model, Token token, const std::string& field);

}  // namespace reprise
