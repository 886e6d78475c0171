// Anthropic's Messages requests.
#pragma once

#include "base/json.h"
#include "chat/request.h"
#include "protocol/conversation_builder.h"

namespace reprise::anthropic {

/// `defaults` fills in the sampling fields that the request leaves out. Throws RequestError.
Request read_request(const Json& body, const RequestDefaults& defaults);

/// Reads only a request's messages and tools.
Conversation read_conversation(const Field& body, ConversationBuilder& builder);

}  // namespace reprise::anthropic
