#include "server/turn_store.h"

#include <gtest/gtest.h>

#include "base/files.h"
#include "chat/stored_messages.h"

namespace reprise::testing {
namespace {

class StoredTurns : public ::testing::Test {
 protected:
  TemporaryFolder folder;
  int64_t now = 1000;
  TurnStore store{folder.path(), [this] { return now; }, 10'000};
};

TEST_F(StoredTurns, TheFirstValueStaysForAsLongAsItIsUsed) {
  store.add("", "used", 1);
  store.add("", "used", 2);
  store.add("", "unused", 3);
  now += TurnStore::kLifetime - 1;
  EXPECT_EQ(store.find("", "used"), 1);
  now += 2;
  EXPECT_EQ(TurnStore(folder.path(), [this] { return now; }).find("", "used"), 1);
  EXPECT_FALSE(store.find("", "unused") || store.find("other", "used"));
}

TEST_F(StoredTurns, PastItsBytesATenantLosesItsOldestAndNoOtherTenantAny) {
  store.add("other", "a", std::string(4000, 'x'));
  for (const char* key : {"a", "b", "c"}) store.add("", key, std::string(4000, 'x'));
  EXPECT_FALSE(store.find("", "a"));
  EXPECT_TRUE(store.find("", "b") && store.find("other", "a"));
}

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
