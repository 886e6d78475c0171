// What a conversation is called.
#pragma once

#include <string>
#include <string_view>

#include "chat/conversation.h"

namespace reprise::insight {

/// The start of a user's message on one line, without the tagged blocks that agents put before it.
/// Empty if it has nothing else.
std::string title_of(std::string_view message);

/// That of the last user's message before the first reply.
std::string title_of(const Conversation& conversation);

}  // namespace reprise::insight
