// The APIs that a provider may speak, and where they keep things.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace reprise {

/// `kGemini` is also that of Gemini's `cachedContents`.
enum class Api : uint8_t { kChat, kMessages, kResponses, kGemini, kCompletions };

/// By the end of a path, which may have a query. None if a POST there has no prompt.
std::optional<Api> api_of(std::string_view path);

/// The same for a route that takes a prompt and gives no reply to it, such as one that counts.
std::optional<Api> side_api_of(std::string_view path);

/// By the fields that only one of them has, or else by the model's name.
Api guess_api(const Json& body);

/// The member that holds the conversation.
const char* list_key(Api api);
/// The member that holds the system prompt, if the API has one for that.
const char* system_key(Api api, const Json& body);

/// A reply's own id has its API's prefix before ours.
std::string record_id(std::string_view id);

/// Empty if the request names none.
std::string model_of(std::string_view path, const Json& body);

}  // namespace reprise
