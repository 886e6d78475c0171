#pragma once

#include "protocol/reply_writer.h"

namespace reprise::gemini {

/// A whole reply that is one text and took no tokens. It is also a stream's only chunk.
Json text_reply(const ReplyHead& head, const std::string& text);

}  // namespace reprise::gemini
