#include "chat/stored_messages.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace reprise::testing {
namespace {

TEST(PackedMessages, Format1OpensWhole) {
  const std::string packed =
      R"(reprise-messages 1 [{"role":"user","content":"S","skills":["pdf"],"summary":true},)"
      R"({"role":"assistant","content":"","reasoning":"R",)"
      R"("calls":[{"id":"1","name":"f","arguments":{"z":1,"a":2}}]},)"
      R"({"role":"tool","content":"T","name":"f","call_id":"1","tools":["g"],)"
      R"("volatile":{"now":1},"sources":[{"id":"a","text":"A"}],"ranked":true}])";
  EXPECT_EQ(pack_messages(unpack_messages(packed, "").value_or(std::vector<Message>())), packed);
  EXPECT_FALSE(unpack_messages("gAAAAB", ""));
  EXPECT_THROW(unpack_messages(packed.substr(0, 60), ""), Error);
  EXPECT_THROW(unpack_messages("reprise-messages 2 []", ""), Error);
}

}  // namespace
}  // namespace reprise::testing
