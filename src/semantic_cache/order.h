#pragma once

#include <vector>

#include "semantic_cache/words.h"

namespace reprise::semantic {

/// Whether words that both questions have may have changed roles, as in "Paris to Rome" and "Rome
/// to Paris". A clause that has only moved from one end to the other does not count.
bool differ_in_order(std::vector<Word> a, std::vector<Word> b);

}  // namespace reprise::semantic
