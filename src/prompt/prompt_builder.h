#pragma once

#include <cstddef>
#include <cstdint>

#include "chat/request.h"
#include "model/model.h"

namespace reprise {

/// Real text has about four bytes a token. Past this, it is refused without being counted.
constexpr size_t max_text_bytes(size_t context) {
  return std::max<size_t>(16 * context, 256 << 10);
}

/// The tokens that the model sees. They depend on the prompt and the model alone, and on `now`, in
/// Unix seconds, where the template prints a date.
///
/// Throws RequestError if the template refuses the conversation, or if the result is empty or would
/// leave no room for a reply within `context`.
Tokens build_prompt(const Model& model, const Prompt& prompt, size_t context, int64_t now);

/// The tokens that a conversation starts with if it starts with `opening`, whatever the next
/// message says. Throws as `build_prompt` does.
Tokens build_opening(const Model& model, const Conversation& opening, size_t context, int64_t now);

/// Where a prompt's messages may begin or end: before each of its control tokens.
std::vector<size_t> message_boundaries(const Model& model, TokenSpan prompt);

/// Throws RequestError, naming `field`, if the vocabulary has no such token.
void check_token(const Model& model, Token token, const std::string& field);

}  // namespace reprise
