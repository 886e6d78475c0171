#include <gmock/gmock.h>

#include "base/error.h"
#include "base/json.h"
#include "base/size.h"
#include "base/text.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Size, ReadsSizesAsPeopleTypeThem) {
  EXPECT_EQ(parse_size("512MiB"), size_t{512} << 20U);
  EXPECT_EQ(parse_size("20GB"), 20'000'000'000U);
  EXPECT_EQ(parse_size(" 1.5 gib "), size_t{3} << 29U);
  EXPECT_EQ(parse_size("8G"), size_t{8} << 30U);
  EXPECT_EQ(parse_size("0"), 0U);
}

TEST(Size, RefusesWhatIsNoSize) {
  for (const char* text :
       {"", "MiB", "-1GB", "1.2.3GB", "1,5GB", "12 parsecs", "9999999999TB", "."}) {
    EXPECT_THROW(parse_size(text), Error) << text;
  }
}

TEST(Text, HoldsBackOnlyAnUnfinishedLastCharacter) {
  EXPECT_EQ(whole_characters("a\xE2\x82"), 1U);
  EXPECT_EQ(whole_characters("a\xE2\x82\xAC"), 4U);
  EXPECT_EQ(whole_characters("\xF0\x9F\x98"), 0U);
  EXPECT_EQ(whole_characters("a\x82\x82\x82\x82"), 5U);
  EXPECT_EQ(whole_characters("a\xFF"), 2U);
}

std::string any_json(size_t depth) {
  const size_t kind = any_in(0, depth == 0 ? 0 : 2);
  if (kind == 0)
    return any_of<std::string>({"1", "-2.5", "null", "true", R"("é\n")", "18446744073709551615"});
  std::string text;
  for (size_t count = any_in(0, 4); count > 0; --count) {
    if (kind == 2) text += any_of<std::string>({R"("z":)", R"("a":)", R"("":)", R"("m":)"});
    text += any_json(depth - 1) + (count > 1 ? "," : "");
  }
  return kind == 1 ? "[" + text + "]" : "{" + text + "}";
}

TEST(Json, ParsesAsTheLibraryDoesWithKeyOrderAndRepeatedKeys) {
  EXPECT_TRUE(rc::check([] {
    const std::string text = any_json(4);
    RC_ASSERT(dump_json(parse_json(text)) == Json::parse(text).dump());
  }));
}

TEST(Json, NamesTheCauseAndPlaceOfAnError) {
  EXPECT_THAT([] { parse_json("[\"\xFF\"]"); },
              ThrowsMessage<Error>(HasSubstr("UTF-8 byte at byte 3")));
  EXPECT_THAT([] { parse_json(std::string(1000, '[') + std::string(1000, ']')); },
              ThrowsMessage<Error>(HasSubstr("nesting")));
  EXPECT_THAT([] { parse_json("[1,2,3]", 3); },
              ThrowsMessage<Error>(HasSubstr("more than 3 values")));
}

TEST(Json, AnyTextIsReadOrRefusedAsTheReferenceParserDoes) {
  const std::vector<std::string> scalars{"0",
                                         "-0",
                                         "-7",
                                         "18446744073709551615",
                                         "18446744073709551616",
                                         "-9223372036854775809",
                                         "1e-7",
                                         "2.50",
                                         "1e999",
                                         "01",
                                         "1.",
                                         "-",
                                         "true",
                                         "tru",
                                         "truex",
                                         "null",
                                         "nul",
                                         "x",
                                         R"("a")",
                                         R"("\ud83d\ude42\n")",
                                         R"("\ud83d")",
                                         "\"\xff\"",
                                         "\"\n\"",
                                         ""};
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 30; ++round) {
      std::string text = any_of(scalars);
      for (size_t depth = any_in(0, 2); depth > 0; --depth) {
        text = any_in(0, 1) == 0 ? fmt::format("[{}, {}]", text, any_of(scalars))
                                 : fmt::format(R"({{"b": 1, "a": {}, "b": 2}})", text);
      }
      if (any_in(0, 2) == 0)
        text.insert(any_in(0, text.size()), any_text({" ", ",", "]", "}", "[", ":", "1"}, 2));
      const Json expected = Json::parse(text, nullptr, false);
      if (expected.is_discarded()) {
        RC_ASSERT_THROWS_AS(parse_json(text), Error);
      } else {
        RC_ASSERT(dump_json(parse_json(text)) == dump_json(expected));
      }
    }
  }));
}

}  // namespace
}  // namespace reprise::testing
