// Reads requests that are meant for another server, and refuses none of their settings or
// attachments. Failures throw RequestError.
#pragma once

#include <string>

#include "chat/request.h"
#include "protocol/api.h"

namespace reprise {

/// What a cache sees of a request.
struct ForeignPrompt {
  Prompt prompt;
  std::string cache_salt;
  /// The other fields that a provider's cache depends on, by their paths.
  Json settings = Json::object();
};

/// Both readers make the `input` of Responses an array.
ForeignPrompt read_foreign_prompt(Api api, Json& body);
/// For any API but Completions.
Conversation read_foreign_conversation(Api api, Json& body);

}  // namespace reprise
