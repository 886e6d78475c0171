// OpenAI's Responses requests. Failures throw RequestError.
#pragma once

#include "base/json.h"
#include "chat/request.h"
#include "protocol/conversation_builder.h"

namespace reprise::responses {

/// Makes the request's `input` an array of items, and returns it.
Json& input_items(Json& body);

/// `earlier` has the items of the responses that this one follows. `defaults` fills in the sampling
/// fields that the request leaves out.
Request read_request(const Json& body, const Json& earlier, const RequestDefaults& defaults);

/// Reads only a request's messages and tools.
Conversation read_conversation(const Field& body, const Json& earlier,
                               ConversationBuilder& builder);

}  // namespace reprise::responses
