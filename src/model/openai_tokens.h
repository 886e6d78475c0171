#pragma once

#include <optional>
#include <string>

#include "base/tokens.h"

namespace reprise {

/// The text that OpenAI's embedding models take these ids for. None if they lack one of them.
std::optional<std::string> text_of_openai_tokens(TokenSpan ids);

}  // namespace reprise
