#pragma once

#include "chat/conversation.h"
#include "protocol/field.h"

namespace reprise::openai {

/// Reads the messages and tools of a Chat Completions request. Throws RequestError.
Conversation read_conversation(const Field& body, bool may_be_empty);

/// A string, or an array of text parts.
std::string read_content(const Field& field);

}  // namespace reprise::openai
