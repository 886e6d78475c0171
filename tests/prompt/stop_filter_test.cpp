#include "prompt/stop_filter.h"

#include "base/text.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

// The text before the stop string that is complete first.
std::string before_stop(const std::string& text, const std::vector<std::string>& stops) {
  std::pair<size_t, size_t> first{text.size() + 1, text.size()};
  for (const std::string& stop : stops) {
    if (const size_t at = text.find(stop); at != std::string::npos)
      first = std::min(first, {at + stop.size(), at});
  }
  return text.substr(0, first.second);
}

TEST(StopFilter, GivesTheSameWholeCharactersHoweverTheBytesAreCut) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<std::string> letters = {"a", "b", "é", "€", "😀"};
    std::vector<std::string> stops(any_in(0, 3));
    for (std::string& stop : stops) stop = any_of(letters) + any_text(letters, 3);
    const std::string text = any_text(letters, 40);

    StopFilter filter(stops);
    std::string passed;
    for (size_t at = 0, size = 0; at < text.size() && !filter.stopped(); at += size) {
      size = any_in(1, 6);
      passed += filter.feed(text.substr(at, size));
      RC_ASSERT(is_utf8(passed));
    }
    RC_ASSERT(passed + filter.flush() == before_stop(text, stops));
  }));
}

TEST(StopFilter, HoldsBackOnlyWhatMayBecomeAStop) {
  StopFilter filter({"END"});
  EXPECT_EQ(filter.feed("the EN"), "the ");
  EXPECT_EQ(filter.feed("TRY"), "ENTRY");
}

}  // namespace
}  // namespace reprise::testing
