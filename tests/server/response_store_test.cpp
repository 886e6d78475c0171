#include "server/response_store.h"

#include <gtest/gtest.h>

#include "base/files.h"

namespace reprise::testing {
namespace {

class StoredResponses : public ::testing::Test {
 protected:
  void add(const std::string& id, const Json& previous = nullptr, size_t padding = 0,
           const char* tenant = "") {
    store.add(tenant, Json::array({"to " + id}),
              {{"id", id},
               {"previous_response_id", previous},
               {"output", Json::array({"from " + id})},
               {"instructions", std::string(padding, 'x')}});
  }

  int64_t rows() const { return Database(path, 0).run("SELECT count(*) FROM responses"); }

  TemporaryFolder folder;
  std::filesystem::path path = folder.path() / "responses/responses.db";
  int64_t now = 1000;
  ResponseStore store{folder.path(), [this] { return now; }, 10'000};
};

TEST_F(StoredResponses, AConversationStaysWholeWhileItsEndIsStored) {
  add("a");
  now += ResponseStore::kLifetime - 1;
  add("b", "a");
  add("c", "b");
  now += 2;
  add("other");
  EXPECT_TRUE(store.remove("", "b"));
  EXPECT_FALSE(store.find("", "a") || store.find("", "b") || store.history("", "b"));
  EXPECT_EQ(store.history("", "c"),
            Json::array({"to a", "from a", "to b", "from b", "to c", "from c"}));
  EXPECT_TRUE(store.remove("", "c"));
  EXPECT_EQ(rows(), 1);
}

TEST_F(StoredResponses, PastItsBytesATenantLosesItsOldestAndNoOtherTenantAny) {
  add("theirs", nullptr, 4000, "other");
  for (const char* id : {"a", "b", "c"}) add(id, nullptr, 4000);
  EXPECT_FALSE(store.find("", "a") || store.find("", "theirs") || store.remove("", "theirs"));
  EXPECT_TRUE(store.find("", "b") && store.find("other", "theirs"));
}

TEST_F(StoredResponses, ALaterFormatIsRefusedAndLeftAlone) {
  add("a");
  Database(path, 0).script("PRAGMA user_version = 2");
  EXPECT_THROW(ResponseStore(folder.path(), [] { return 0; }).find("", "a"), Error);
  EXPECT_EQ(rows(), 1);
}

}  // namespace
}  // namespace reprise::testing
