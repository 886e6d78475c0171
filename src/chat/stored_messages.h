// Messages as the server stores them, or hands them to a client to keep. docs/formats.md specifies
// the form.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"

namespace reprise {

Json write_messages(std::span<const Message> messages);

/// They come out settled, with `path` as all their paths. Throws if the JSON is of another shape.
std::vector<Message> read_messages(const Json& stored, const std::string& path);

std::string pack_messages(std::span<const Message> messages);

/// Nothing if the text is not ours. Throws Error if it is damaged, or of a later format.
std::optional<std::vector<Message>> unpack_messages(std::string_view text, const std::string& path);

}  // namespace reprise
