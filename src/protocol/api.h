// The APIs that a provider may speak, and where they keep things.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"

namespace reprise {

/// `kGemini` is also that of Gemini's `cachedContents`.
enum class Api : uint8_t { kChat, kMessages, kResponses, kGemini, kCompletions };

/// The API of a path, which may have a query, by its end. None if a POST there has no prompt.
std::optional<Api> api_of(std::string_view path);

/// As `api_of`, for a route that takes a prompt and gives no reply to it, such as one that counts.
std::optional<Api> side_api_of(std::string_view path);

/// A body's API, by the fields that only one API has, or else by the model's name.
Api guess_api(const Json& body);

/// The member that holds the conversation.
const char* list_key(Api api);
/// The member that holds the system prompt, if the API has one for that.
const char* system_key(Api api, const Json& body);

/// The id of a reply's record: the reply's own id without its API's prefix.
std::string record_id(std::string_view id);

/// The model that a request names in its body or its path, or empty.
std::string model_of(std::string_view path, const Json& body);

/// The start of a `User-Agent`, in ASCII.
std::string client_name(std::string user_agent);

/// A part of a message's content that has only this text.
Json text_part(Api api, std::string_view text);

/// Whether a block of Messages is a tool's result.
bool is_tool_result(const Json& block);

/// Claude Code opens its system prompt with such a line. It is for Anthropic's servers, changes
/// with each request, and is no part of the prompt.
bool is_billing_header(std::string_view text);

constexpr int64_t kFiveMinutes = 300;
constexpr int64_t kHalfAnHour = 1800;
/// The values of a cache marker's `ttl`, with their seconds.
constexpr std::array<std::pair<std::string_view, int64_t>, 5> kMarkerLifetimes{
    {{"5m", kFiveMinutes}, {"30m", kHalfAnHour}, {"1h", 3600}, {"12h", 43'200}, {"24h", 86'400}}};
/// None if `ttl` is not among those values.
std::optional<int64_t> marker_seconds(const Json& ttl);

}  // namespace reprise
