#include "semantic_cache/store.h"

#include <gtest/gtest.h>

#include <random>

#include "base/digest.h"
#include "base/files.h"
#include "semantic_cache/index.h"

namespace reprise::testing {
namespace {

using semantic::Store;

semantic::Embedding any_direction(size_t seed) {
  std::mt19937 random(static_cast<uint32_t>(seed));
  std::vector<float> values(32);
  for (float& value : values) value = static_cast<float>(random() % 2001) - 1000;
  return semantic::pack_embedding(values);
}

class StoredAnswers : public ::testing::Test {
 protected:
  Store open(Store::Limits limits = {}) {
    return {Store::path_in(folder.path()), limits, [this] { return now; }};
  }

  static void add(Store& store, const std::string& tenant, size_t seed) {
    const std::string name = std::to_string(seed);
    store.add(tenant, tenant, {name, name, name}, any_direction(seed));
  }

  static bool has(Store& store, const std::string& tenant, size_t seed) {
    const std::optional<int64_t> number = store.find(tenant, std::to_string(seed));
    return number && store.read(*number);
  }

  TemporaryFolder folder;
  int64_t now = 1000;
};

TEST_F(StoredAnswers, OneLastsForTheShorterOfTwoServersLifetimesAndCanThenBeReplaced) {
  Store patient = open({.seconds = 100});
  Store hasty = open({.seconds = 10});
  add(patient, "a", 1);
  add(hasty, "a", 2);
  now += 10;
  EXPECT_TRUE(has(patient, "a", 1));
  EXPECT_FALSE(has(hasty, "a", 1));
  EXPECT_FALSE(has(patient, "a", 2));
  add(hasty, "a", 1);
  EXPECT_TRUE(has(hasty, "a", 1));
  EXPECT_EQ(hasty.count(), 1U);
}

TEST_F(StoredAnswers, PastItsSizeATenantLosesItsLeastUsedAndNoOtherTenantAny) {
  Store store = open({.tenant_bytes = 2500});
  add(store, "other", 0);
  for (size_t seed = 0; seed < 3; ++seed, ++now) add(store, "a", seed);
  store.note_use(*store.find("a", "0"));
  add(store, "a", 3);
  EXPECT_TRUE(has(store, "a", 0));
  EXPECT_FALSE(has(store, "a", 1));
  EXPECT_TRUE(has(store, "other", 0));
  EXPECT_EQ(store.remove("other", "3"), 0U);
  EXPECT_EQ(store.remove("a", "3"), 1U);
  EXPECT_EQ(store.remove("a", {}), 2U);
  EXPECT_EQ(store.count(), 1U);
}

TEST_F(StoredAnswers, ADamagedFileIsMadeAnew) {
  open();
  RawFile(Store::path_in(folder.path()), RawFile::Mode::kWrite)
      .write(bytes_of(std::string(9999, 'x')));
  Store store = open();
  add(store, "a", 1);
  EXPECT_TRUE(has(store, "a", 1));
}

TEST_F(StoredAnswers, TheNearestIsFoundBeforeTheGraphInItAndAfterIt) {
  constexpr size_t kCount = 2 * semantic::Index::kBatch;
  Store store = open();
  semantic::Index index(store);
  const auto nearest = [&](const std::string& scope, size_t seed) {
    const auto found = index.nearest(scope, any_direction(seed), 2);
    const auto entry = found.empty() ? std::nullopt : store.read(found.front().number);
    return entry ? entry->id : "none";
  };
  for (size_t seed = 0; seed < kCount; ++seed) add(store, "a", seed);
  EXPECT_EQ(nearest("a", 7), "7");
  index.wait_until_built();
  Store elsewhere = open();
  add(elsewhere, "a", kCount);
  for (size_t seed = 0; seed <= kCount; seed += 8)
    EXPECT_EQ(nearest("a", seed), std::to_string(seed));
  EXPECT_EQ(nearest("b", 7), "none");

  const int64_t number = *store.find("a", "7");
  store.remove("a", "7");
  EXPECT_EQ(nearest("a", 7), "none");
  index.forget("a", number);
  EXPECT_NE(nearest("a", 7), "none");
}

}  // namespace
}  // namespace reprise::testing
