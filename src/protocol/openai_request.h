// OpenAI's Chat Completions and Completions requests. Every failure throws RequestError.
#pragma once

#include "base/json.h"
#include "chat/request.h"
#include "protocol/conversation_builder.h"

namespace reprise::openai {

/// `defaults` fills in the sampling fields that the request leaves out.
Request read_chat_request(const Json& body, const RequestDefaults& defaults);
/// The prompts and settings of a request whose fields are those of `shape` in `field_rules.json`.
Request read_raw_request(const Field& body, std::string_view shape,
                         const RequestDefaults& defaults);
Request read_completion_request(const Json& body, const RequestDefaults& defaults);

/// Reads only a chat request's messages and tools.
Conversation read_conversation(const Field& body, ConversationBuilder& builder);

}  // namespace reprise::openai
