#include "model/openai_tokens.h"

#include <reprise_bridge.h>

namespace reprise {

std::optional<std::string> text_of_openai_tokens(TokenSpan ids) {
  std::string text;
  if (ids.empty() || reprise_cl100k_text(reinterpret_cast<const uint32_t*>(ids.data()), ids.size(),
                                         reprise_assign, &text))
    return text;
  return std::nullopt;
}

}  // namespace reprise
