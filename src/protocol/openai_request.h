// OpenAI's Chat Completions and Completions requests. Every failure throws RequestError.
#pragma once

#include "base/json.h"
#include "chat/request.h"
#include "protocol/conversation_builder.h"

namespace reprise::openai {

/// `defaults` fills in the sampling fields that the request leaves out.
Request read_chat_request(const Json& body, const Sampling& defaults);
Request read_completion_request(const Json& body, const Sampling& defaults);

/// Reads only a chat request's messages and tools.
Conversation read_conversation(const Field& body, ConversationBuilder& builder);

}  // namespace reprise::openai
