// Gemini's requests, which we read and do not serve. Failures throw RequestError.
#pragma once

#include "protocol/conversation_builder.h"

namespace reprise::gemini {

/// Reads the messages and tools of `generateContent` or `cachedContents`.
Conversation read_conversation(const Field& body, ConversationBuilder& builder);

/// The member of that name, in camel case or in snake case.
Field either(const Field& object, std::string_view camel);

}  // namespace reprise::gemini
