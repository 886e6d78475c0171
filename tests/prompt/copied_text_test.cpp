#include "prompt/copied_text.h"

#include <gmock/gmock.h>

namespace reprise {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<std::string> copies_of(const std::string& result, const CallFormat& format) {
  return as_copied_into_calls({.messages = {{.role = Role::kTool, .content = result}}}, format);
}

TEST(CopiedText, LosesTheLineNumbersOfEachAgent) {
  const CallFormat tagged{.style = CallFormat::Style::kTagged};
  for (const char* file : {"1: if a:\n2: \n3:   7", "     1\tif a:\n     2\t\n     3\t  7",
                           " 9→if a:\n10→\n11→  7", "00001| if a:\n00002| \n00003|   7"})
    EXPECT_THAT(copies_of(file, tagged), ElementsAre("if a:\n\n  7"));
  EXPECT_THAT(copies_of("if a:\n\t7\n", tagged), IsEmpty());
}

TEST(CopiedText, IsEscapedUnlessTheFormatHasQuotesOfItsOwn) {
  EXPECT_THAT(copies_of("a = \"é\"\n", {}), ElementsAre(R"("a = \"é\"\n")"));
  EXPECT_THAT(copies_of("a = 1", {}), IsEmpty());
  EXPECT_THAT(copies_of("a\n", {.style = CallFormat::Style::kLiteral, .quote = "<q>"}), IsEmpty());
}

TEST(CopiedText, IsBoundedAndEndsWithAWholeCharacter) {
  std::string file = "\n";
  while (file.size() < 200'000) file += "é";
  EXPECT_THAT(copies_of(file, {}), ElementsAre(dump_json(file.substr(0, (128 << 10) - 1))));
}

}  // namespace
}  // namespace reprise
