// Writes a layout back into the request that it was made from, so all else in that stays as it is.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/json.h"
#include "chat/conversation.h"

namespace reprise {

enum class Api : uint8_t { kChat, kMessages, kResponses };

/// By the fields that only one of them has, or else by the model's name.
Api guess_api(const Json& body);

/// Takes text out of the string at `path`. A part that is left empty goes, which moves later ones.
void remove_text(Json& body, const std::string& path, std::string_view text);

/// Adds what was laid out in the body's conversation, sorts its tools and removes our own fields.
void write_layout(Api api, const Conversation& laid_out, Json& body);

}  // namespace reprise
