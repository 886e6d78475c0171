// Signed thinking in Anthropic's Messages API.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace reprise {

/// Whether the provider takes this model's thinking back only after the very system prompt, tools
/// and messages that it followed. Claude models do that from version 5.1.
bool binds_thinking(std::string_view model);

/// The signature of a thinking block or of a signature's delta, or the data of redacted thinking.
/// Empty for any other JSON.
std::string_view signature_of(const Json& block);

/// The last few strings under a key `signature` in a request's text, found without parsing it.
std::vector<std::string> last_signatures(std::string_view text, size_t most);

}  // namespace reprise
