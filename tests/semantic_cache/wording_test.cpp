#include "semantic_cache/wording.h"

#include <array>

#include "support/property.h"

namespace reprise::testing {
namespace {

std::string wording_verdict(std::string_view a, std::string_view b) {
  const char* difference = semantic::compare_wording(a, b);
  return difference == nullptr ? "" : difference;
}

TEST(Wording, ADifferenceIsNamed) {
  const std::vector<std::array<const char*, 3>> cases{
      {"What is 12 times 13?", "What is 13 times 12?", "number"},
      {"What is 1,000 in words?", "What is 1.000 in words?", "number"},
      {"What does ls -a do?", "What does ls -A do?", "literal"},
      {"What is x - y?", "What is y - x?", "literal"},
      {"Is it sunny in Lyon?", "Is it sunny in Nice?", "name"},
      {"Why can't I log in?", "Why can I log in?", "negation"},
      {"Who is the mayor?", "Who was the mayor?", "opposite"},
      {"How do I encrypt it?", "How do I decrypt it?", "opposite"},
      {"trains from lyon to nice", "trains from nice to lyon", "order"},
      {"Trains to Lyon", "Trains from Lyon", "order"},
      {"Wo steht mein Auto?", "Wo parkt mein Auto?", "language"},
      {"How do I sort a list in Python?", "In Python, how do I sort a list?", ""},
      {"What is the capital of Peru?", "What\u2019s Peru's capital?", ""},
      {"Name 3 of the planets.", "Name three of the planets.", ""},
      {"Why won't it start?", "Why will it not start?", ""}};
  for (const auto& [a, b, difference] : cases) {
    EXPECT_EQ(wording_verdict(a, b), difference) << a;
    EXPECT_EQ(wording_verdict(b, a), difference) << b;
  }
}

TEST(Wording, AnyTextMatchesItselfAndNotItselfWithAnotherNumber) {
  EXPECT_TRUE(rc::check([] {
    const std::string text =
        any_text({"the ", "Rome", "to", " ",   "-",  "7",      ".",   "'",  "\"",  "`",
                  "(",    ")",    "+",  "n't", "\n", "\u00E9", "of ", "a ", "No,", "!"},
                 30);
    RC_ASSERT(wording_verdict(text, text).empty());
    RC_ASSERT(wording_verdict(text + " 41", text + " 42") == "number");
  }));
}

TEST(Wording, OnlyWholeSentencesAreDropped) {
  std::string_view a = "I run a shop. It is small. How do I add tax? Be brief.";
  std::string_view b = "I run a shop. It is small. How do I drop tax? Be brief.";
  semantic::drop_common_sentences(a, b);
  EXPECT_EQ(a, "How do I add tax?");
  EXPECT_EQ(b, "How do I drop tax?");
}

}  // namespace
}  // namespace reprise::testing
