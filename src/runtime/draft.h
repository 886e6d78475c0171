#pragma once

#include <cstddef>

#include "base/tokens.h"

namespace reprise {

/// Prompt lookup decoding: drafts what followed the last occurrence of the ending of `tokens`,
/// which are not empty. The longer the match, the longer the draft, up to `most`. The result is a
/// part of `tokens`, and often empty.
TokenSpan draft_after(TokenSpan tokens, size_t most);

}  // namespace reprise
