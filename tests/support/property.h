// Property tests. CTest fixes the seed; set RC_PARAMS=seed=N to try another.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstddef>
#include <string>
#include <vector>

namespace reprise::testing {

/// A number from `least` to `most`, which shrinks towards `least`.
inline size_t any_in(size_t least, size_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

template <class T>
const T& any_of(const std::vector<T>& choices) {
  return choices[any_in(0, choices.size() - 1)];
}

/// Up to `most` of the pieces, joined.
inline std::string any_text(const std::vector<std::string>& pieces, size_t most) {
  std::string text;
  for (size_t count = any_in(0, most); count > 0; --count) text += any_of(pieces);
  return text;
}

}  // namespace reprise::testing
