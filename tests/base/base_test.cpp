#include <gmock/gmock.h>

#include <algorithm>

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
    for (const int indent : {-1, 0, 2})
      RC_ASSERT(dump_json(parse_json(text), indent) == Json::parse(text).dump(indent));
  }));
}

TEST(Json, NumbersKeepTheirDigits) {
  EXPECT_TRUE(rc::check([] {
    for (int round = 0; round < 50; ++round) {
      // With no zero at either end, a number has one spelling.
      const auto digits = [] {
        std::string text(any_in(1, 25), '0');
        for (char& digit : text) digit = static_cast<char>('0' + any_in(0, 9));
        for (char* end : {&text.front(), &text.back()}) *end = std::max(*end, '1');
        return text;
      };
      std::string number = any_of<std::string>({"", "-"}) + digits();
      if (any_in(0, 1) == 0) number += "." + digits();
      for (const std::string& text : {number, "[" + number + "]"})
        RC_ASSERT(dump_json(parse_json(text + " ")) == text);
      RC_ASSERT(is_number(parse_json(number)));
      RC_ASSERT(parse_json(number).get<double>() == std::stod(number));
    }
  }));
  for (const std::string& text : {std::string(2000, '7'), std::string("1e-999")})
    EXPECT_EQ(dump_json(parse_json(text)), text);
}

TEST(Json, ANumberThatADoubleHoldsIsADouble) {
  for (const char* text : {"0.30000000000000004", "2.5000000000000000000", "0.0", "1E+2", "5e-324"})
    EXPECT_TRUE(parse_json(text).is_number_float()) << text;
}

TEST(Json, NamesTheCauseAndPlaceOfAnError) {
  EXPECT_THAT([] { parse_json("[\"\xFF\"]"); },
              ThrowsMessage<Error>(HasSubstr("UTF-8 byte at byte 3")));
  EXPECT_THAT([] { parse_json(std::string(1000, '[') + std::string(1000, ']')); },
              ThrowsMessage<Error>(HasSubstr("nesting")));
  EXPECT_THAT([] { parse_json("[1,2,3]", 3); },
              ThrowsMessage<Error>(HasSubstr("more than 3 values")));
}

TEST(Json, HalfASurrogatePairBecomesTheReplacementCharacter) {
  EXPECT_EQ(parse_json(R"({"\udc00": "a\ud83d \ud83d\ude42"})"),
            Json({{"\uFFFD", "a\uFFFD \U0001F642"}}));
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
                                         R"("\u00e9\n")",
                                         R"("\ud83")",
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
        RC_ASSERT(Json::parse(dump_json(parse_json(text))).dump() == expected.dump());
      }
    }
  }));
}

}  // namespace
}  // namespace reprise::testing
