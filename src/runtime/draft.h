#pragma once

#include <cstddef>

#include "base/tokens.h"

namespace reprise {

/// Guesses how `tokens`, which are not empty, go on: as they did the last time that they ended like
/// this. The longer the two endings agree, the longer the guess, up to `most`. It is a part of
/// `tokens`, and often empty.
TokenSpan draft_after(TokenSpan tokens, size_t most);

}  // namespace reprise
