#pragma once

#include <string>
#include <string_view>

#include "chat/request.h"

namespace reprise {

/// What a cache sees of a request that was meant for another server.
struct ForeignPrompt {
  Prompt prompt;
  std::string cache_salt;
  /// The other fields that a provider's cache depends on, by their paths.
  Json settings = Json::object();
};

/// Reads a request of the API that `path` names, and refuses none of its settings or attachments.
/// Throws RequestError.
ForeignPrompt read_foreign_prompt(std::string_view path, Json& body);

}  // namespace reprise
