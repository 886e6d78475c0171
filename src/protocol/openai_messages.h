#pragma once

#include "chat/conversation.h"
#include "protocol/field.h"

namespace reprise::openai {

/// Reads the messages and tools of a Chat Completions request. Throws RequestError.
Conversation read_conversation(const Field& body);

}  // namespace reprise::openai
