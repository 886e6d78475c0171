#include "store/store.h"

#include <fstream>
#include <map>
#include <set>

#include "base/files.h"
#include "support/property.h"

namespace reprise::store {
namespace {

namespace fs = std::filesystem;
using reprise::testing::any_in;
using reprise::testing::any_of;

Key response(const std::string& id, const char* tenant = "") {
  return Key::of(Kind::kResponse, tenant, id);
}

Key turn(const std::string& id, const char* tenant = "") {
  return Key::of(Kind::kTurn, tenant, id);
}

bool is_in_any_file(const fs::path& folder, std::string_view text) {
  return std::ranges::any_of(fs::recursive_directory_iterator(folder), [&](const auto& file) {
    return file.is_regular_file() && MappedFile(file).text().find(text) != std::string_view::npos;
  });
}

class TheStore : public ::testing::Test {
 protected:
  void add(const std::string& id, const std::string& parent = "") {
    store->add({response(id), parent, now + kLifetime, 0, {{"id", id}}, "text of " + id});
  }

  void add_handle() {
    store->add({handle, "", now + 100, 0, {{"name", "n"}}, "the handle's rules"});
  }
  void reopen() {
    store.emplace(folder.path(), nullptr, [this] { return now; });
  }
  void SetUp() override { reopen(); }

  TemporaryFolder folder;
  fs::path database = folder.path() / "store/store.db";
  int64_t now = 1000;
  std::optional<Store> store;
  Key handle = Key::of(Kind::kHandle, "", "cache_1");
};

TEST_F(TheStore, ReadingMakesNoFile) {
  EXPECT_FALSE(store->find(handle) || store->use(turn("t"), Owner::kListed) ||
               store->remove(handle));
  store->sweep(Store::kSweepInterval);
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST_F(TheStore, AnotherTenantFindsAndDeletesNothing) {
  add("a");
  store->add_held(turn("t"), 1, Owner::kListed);
  EXPECT_FALSE(store->find(response("a", "other")) || store->remove(response("a", "other")) ||
               store->use(turn("t", "other"), Owner::kListed));
  EXPECT_TRUE(store->find(response("a")));
}

TEST_F(TheStore, AConversationStaysWholeWhileItsEndIsStored) {
  add("a");
  now += kLifetime - 1;
  add("b", "a");
  add("c", "b");
  now += 2;
  store->sweep(Store::kSweepInterval);
  EXPECT_TRUE(store->remove(response("b")));
  EXPECT_FALSE(store->find(response("a")) || store->history(response("b")));
  EXPECT_EQ(store->history(response("c")),
            (std::vector<Json>{"text of a", "text of b", "text of c"}));
  EXPECT_TRUE(store->remove(response("c")));
  EXPECT_FALSE(is_in_any_file(folder.path(), "text of"));
  EXPECT_THROW(add("d", "c"), Error);
}

TEST_F(TheStore, TheFirstBodyOfATurnStaysForAsLongAsItIsUsed) {
  store->add_held(turn("used"), 1, Owner::kListed);
  store->add_held(turn("used"), 2, Owner::kListed);
  store->add_held(turn("unused"), 3, Owner::kListed);
  now += kLifetime - 1;
  EXPECT_EQ(store->use(turn("used"), std::nullopt), 1);
  now += 2;
  store->sweep(Store::kSweepInterval);
  EXPECT_EQ(store->use(turn("used"), std::nullopt), 1);
  EXPECT_FALSE(store->use(turn("unused"), std::nullopt));
}

TEST_F(TheStore, AClearedTurnCanBeStoredAgain) {
  store->add_held(turn("t"), 1, Owner::kListed);
  store->clear(Kind::kTurn);
  EXPECT_FALSE(store->use(turn("t"), std::nullopt));
  store->add_held(turn("t"), 2, Owner::kListed);
  EXPECT_EQ(store->use(turn("t"), std::nullopt), 2);
}

TEST_F(TheStore, PastItsBytesATenantLosesItsOldestAndNoOtherTenantAny) {
  const std::string large(100, 'x');
  store->add_held(turn("a", "other"), large, Owner::kListed);
  store->add_held(turn("a"), large, Owner::kListed);
  // Counting the shelf as nearly full is quicker than filling it.
  Database(database, 0)
      .run("UPDATE shelves SET bytes = ? WHERE shelf = ?", turn("a").policy().tenant_bytes - 600,
           turn("a").shelf.name());
  for (const char* id : {"b", "c"}) store->add_held(turn(id), large, Owner::kListed);
  EXPECT_FALSE(store->use(turn("a"), std::nullopt));
  EXPECT_TRUE(store->use(turn("b"), std::nullopt) && store->use(turn("a", "other"), std::nullopt));
}

TEST_F(TheStore, AClockThatIsWrongForHoursDeletesNothingAndTimeItselfDoes) {
  add("a");
  add_handle();
  // The wrong time covers a sweep, and all but one reading until the next.
  store->sweep(Store::kSweepInterval - std::chrono::seconds(1));
  now += 2 * kLifetime;
  store->sweep(std::chrono::seconds(1));
  reopen();
  store->sweep(Store::kSweepInterval - std::chrono::seconds(1));
  add("b");
  EXPECT_FALSE(store->find(handle) || store->find(response("a")));
  now -= 2 * kLifetime;
  store->sweep(std::chrono::seconds(1));
  EXPECT_TRUE(store->find(handle) && store->find(response("a")));

  now += kLifetime;
  for (int sweeps = 0; sweeps < 2; ++sweeps) store->sweep(Store::kSweepInterval);
  EXPECT_FALSE(is_in_any_file(folder.path(), "text of a") ||
               is_in_any_file(folder.path(), "rules"));
}

TEST_F(TheStore, AFolderThatIsRemovedIsMadeAgain) {
  add("a");
  fs::remove_all(folder.path());
  EXPECT_FALSE(store->find(response("a")));
  add("b");
  reopen();
  EXPECT_TRUE(store->find(response("b")));
}

TEST_F(TheStore, AnyDamageToAHandlesCopyOrRowIsMendedFromTheOther) {
  add_handle();
  const fs::path copy = fs::directory_iterator(folder.path() / "store/copies-1")->path();
  const std::string whole(MappedFile(copy).text());
  for (size_t at = 0; at < whole.size(); at += 9) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      std::ofstream(copy) << damaged;
      EXPECT_EQ(store->find(handle).value_or(Item()).body, "the handle's rules");
      EXPECT_EQ(MappedFile(copy).text(), whole);
    }
  }
  for (const char* damage :
       {"UPDATE items SET body = replace(body, 'rules', 'ruled')", "UPDATE items SET head = 'x'",
        "UPDATE items SET expires = 1", "DELETE FROM items"}) {
    Database(database, 0).script(damage);
    EXPECT_EQ(store->find(handle).value_or(Item()).body, "the handle's rules");
    EXPECT_EQ(store->list(handle.shelf).size(), 1U);
  }
}

TEST_F(TheStore, DamageToBothIsToldApartFromAbsenceAndItCanStillBeDeleted) {
  add_handle();
  fs::remove_all(folder.path() / "store/copies-1");
  Database(database, 0).script("UPDATE items SET body = 'x'");
  EXPECT_THROW(store->find(handle), Error);
  EXPECT_TRUE(store->remove(handle));
  EXPECT_FALSE(store->find(handle));
}

TEST_F(TheStore, ADamagedPageOfTheDatabaseLosesOnlyTheResponsesOnIt) {
  constexpr size_t kResponses = 300;
  add_handle();
  for (size_t number = 0; number < kResponses; ++number) add(std::to_string(number));
  store.reset();
  const size_t at = MappedFile(database).text().find("text of 150");
  std::fstream(database, std::ios::in | std::ios::out)
          .seekp(static_cast<std::streamoff>(at / 4096 * 4096))
      << std::string(4096, 'x');
  reopen();
  EXPECT_FALSE(store->find(response("150")));
  EXPECT_GT(store->count(Kind::kResponse), kResponses - 40);
  EXPECT_TRUE(store->find(handle) && store->find(response("0")) && store->find(response("299")));
}

TEST_F(TheStore, ALaterFormatIsRefusedAndLeftAlone) {
  add("a");
  Database(database, 0).script("PRAGMA user_version = 2");
  reopen();
  EXPECT_THROW(store->find(response("a")), Error);
  EXPECT_EQ(Database(database, 0).run("SELECT count(*) FROM items"), 1);
}

TEST_F(TheStore, DeletionsAreHandedOnUntilTheyAreErasedWhoeverHasMadeThem) {
  std::vector<std::string> erased;
  const auto erase = [&](std::span<const Deletion> deletions) {
    for (const Deletion& deletion : deletions) erased.push_back(deletion.key.id);
  };
  const std::vector<std::string> places{"ram"};
  for (const char* id : {"a", "b"}) add(id);
  store->remove(response("a"));
  EXPECT_THROW(store->drain_deletions(places, [](auto) { throw Error("the disk is away"); }),
               Error);
  reopen();
  store->drain_deletions(places, erase);
  Store(folder.path()).clear(Kind::kResponse);
  store->drain_deletions(places, erase);
  reopen();
  store->drain_deletions(places, erase);
  EXPECT_EQ(erased, (std::vector<std::string>{"a", "b"}));
}

TEST_F(TheStore, WhatItHasSweptOrNeverGotIsAnOrphanAndWhatHasOnlyExpiredIsNot) {
  add("a");
  const std::vector<Owner> owners{owner_for("a"), unlisted(owner_for("a")), owner_for("b")};
  now += 2 * kLifetime;
  EXPECT_EQ(store->orphans(owners), std::vector{owner_for("b")});
  store->sweep(Store::kSweepInterval);
  store->sweep(Store::kSweepInterval);
  EXPECT_EQ(store->orphans(owners), owners);
}

TEST(StoredConversations, KeepExactlyWhatALiveResponseOrALastingRequestNeeds) {
  EXPECT_TRUE(rc::check([] {
    Store store("", nullptr, [] { return 0; });
    std::map<std::string, std::vector<std::string>> chains;  // Of the live responses.
    std::map<std::string, std::set<std::string>> users;      // Of each turn. "" is a lasting one.
    std::vector<std::string> ids;
    for (size_t step = any_in(1, 30); step > 0; --step) {
      const std::string id = any_in(0, 7) == 0 ? "" : std::to_string(step);
      const std::string used = "turn " + std::to_string(any_in(0, 5));
      const Owner owner = id.empty() ? Owner::kUnlisted : owner_for(id);
      if (!store.use(turn(used), owner)) store.add_held(turn(used), used, owner);
      users[used].insert(id);
      if (id.empty()) continue;
      ids.push_back(id);
      std::string parent = any_of(ids);
      if (!chains.contains(parent)) parent.clear();
      store.add({response(id), parent, kLifetime, 0, Json::object(), id});
      std::vector<std::string> chain = parent.empty() ? std::vector<std::string>() : chains[parent];
      chain.push_back(id);
      chains[id] = std::move(chain);
      if (const std::string gone = any_of(ids); any_in(0, 1) == 0)
        RC_ASSERT(store.remove(response(gone)) == (chains.erase(gone) == 1));

      std::set<std::string> needed{""};
      for (const auto& [last, links] : chains) {
        needed.insert(links.begin(), links.end());
        RC_ASSERT(store.history(response(last)) == std::vector<Json>(links.begin(), links.end()));
      }
      for (const auto& [name, holders] : users) {
        RC_ASSERT(
            store.use(turn(name), std::nullopt).has_value() ==
            std::ranges::any_of(holders, [&](const auto& one) { return needed.contains(one); }));
      }
    }
  }));
}

}  // namespace
}  // namespace reprise::store
