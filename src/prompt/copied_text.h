// An agent's edit repeats a file that it has read, but seldom in the prompt's tokens: the tool has
// numbered the lines, and the call may have to escape them. Drafts need the call's spelling.
#pragma once

#include <string>
#include <vector>

#include "chat/conversation.h"
#include "prompt/reply_format.h"

namespace reprise {

/// The newest results and messages of the user, each as a string in a call would spell it. Those
/// that it spells as the prompt does are left out.
std::vector<std::string> as_copied_into_calls(const Conversation& conversation,
                                              const CallFormat& format);

}  // namespace reprise
