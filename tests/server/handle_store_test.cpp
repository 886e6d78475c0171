#include "server/handle_store.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"

namespace reprise::testing {
namespace {

namespace fs = std::filesystem;

class StoredHandles : public ::testing::Test {
 protected:
  void SetUp() override {
    store.add("tenant", {id, "name", 1, 100, 7, {{"system", "text"}}}, [](const auto&) {});
  }

  fs::path file(const char* copy) const {
    return folder.path() / "handles" / sha256_hex("tenant").substr(0, 32) / (id + copy);
  }

  TemporaryFolder folder;
  int64_t now = 1;
  HandleStore store{folder.path(), [this] { return now; }};
  std::string id = HandleStore::new_id();
};

TEST_F(StoredHandles, AnyDamageToOneCopyIsMendedFromTheOther) {
  const std::string whole(MappedFile(file(".handle")).text());
  for (size_t at = 0; at < whole.size(); at += 9) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    const fs::path victim = file(at % 2 == 0 ? ".handle" : ".copy");
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      std::ofstream(victim) << damaged;
      EXPECT_EQ(store.find("tenant", id).value_or(Handle()).content.dump(), R"({"system":"text"})");
      EXPECT_EQ(MappedFile(victim).text(), whole);
    }
  }
}

TEST_F(StoredHandles, DamageToBothIsToldApartFromAbsenceAndNothingIsRemoved) {
  for (const char* copy : {".handle", ".copy"}) std::ofstream(file(copy)) << "reprise-handle 2";
  EXPECT_THROW(store.find("tenant", id), Error);
  EXPECT_EQ(store.sweep(), 0U);
  EXPECT_TRUE(store.remove("tenant", id));
}

TEST_F(StoredHandles, OneThatHasExpiredLeavesNoFile) {
  now = 99;
  EXPECT_TRUE(store.set_expiry("tenant", id, 200));
  now = 199;
  EXPECT_EQ(store.sweep(), 1U);
  now = 200;
  EXPECT_FALSE(store.set_expiry("tenant", id, 300));
  EXPECT_TRUE(fs::is_empty(file("").parent_path()));
}

// Every later release must open these very bytes.
TEST_F(StoredHandles, Format1Opens) {
  fs::remove(file(".copy"));
  std::ofstream(file(".handle"))
      << "reprise-handle 1 b0d6e707b9174f15741843931c70daedd1bdb9088a855d33dd60ea2de5d99bac\n"
      << R"({"name":"n","created_at":1,"expires_at":50,"tokens":9,"content":{"system":"Hi"}})";
  const Handle handle = store.find("tenant", id).value_or(Handle());
  EXPECT_EQ(std::tuple(handle.name, handle.created_at, handle.expires_at, handle.tokens),
            std::tuple("n", 1, 50, 9U));
  EXPECT_EQ(handle.content.dump(), R"({"system":"Hi"})");
}

}  // namespace
}  // namespace reprise::testing
