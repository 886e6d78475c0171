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

/// `rc::check` with a number of trials of our own, for a property that is slow to try.
template <class Property>
void expect_property(int trials, Property property) {
  rc::detail::TestParams params = rc::detail::configuration().testParams;
  params.maxSuccess = trials;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
  rc::detail::printResultMessage(result, std::cerr);
  std::cerr << '\n';
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>());
}

}  // namespace reprise::testing
