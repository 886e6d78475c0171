#include <algorithm>
#include <map>

#include "cache/disk/index.h"
#include "cache/disk/tier.h"
#include "support/fake_state.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

struct Sent {
  Tokens tokens;
  Owner owner;
};

class ErasableCache {
 public:
  explicit ErasableCache(CheckpointShape checkpoints = {}, size_t ram_pages = 400)
      : disk({folder_.path(), size_t{1} << 30U, {kShape, checkpoints}}, [] {}),
        ram({kShape, checkpoints}, ram_pages, true, {&disk}) {}

  void erase(Owner owner) {
    ram.erase({&owner, 1});
    EXPECT_TRUE(disk.erase({owner}).get());
  }

  // Each page's tokens from the sequence's start, with its owner.
  std::vector<Sent> pages(bool on_disk) {
    disk.flush();
    std::vector<Sent> all;
    for (const PageList::Item& item : (on_disk ? disk.list("", 9999) : ram.list("", 9999)).items) {
      Tokens tokens = item.parent == PageList::kNoParent ? Tokens() : all[item.parent].tokens;
      tokens.insert(tokens.end(), item.tokens.begin(), item.tokens.end());
      all.push_back({std::move(tokens), item.owner});
    }
    std::erase_if(all, [](const Sent& root) { return root.tokens.empty(); });
    return all;
  }

  size_t longest(const Tokens& tokens, bool on_disk) {
    size_t most = 0;
    for (const Sent& page : pages(on_disk))
      most = std::max(most, common_prefix(page.tokens, tokens));
    return most;
  }

  size_t entries_on_disk() {
    size_t count = 0;
    for (const disk::Listing& listing : disk::Index::read(disk::Folder(folder_.path()))->list())
      count += listing.pages + listing.checkpoints;
    return count;
  }

 private:
  TemporaryFolder folder_;

 public:
  disk::Tier disk;
  PrefixCache ram;
};

Tokens any_continuation(const std::vector<Sent>& earlier) {
  Tokens tokens = earlier.empty() ? Tokens() : any_of(earlier).tokens;
  tokens.resize(std::min<size_t>(tokens.size() - std::min(tokens.size(), any_in(0, 6)), 24));
  for (size_t more = any_in(tokens.empty() ? 1 : 0, 9); more > 0; --more)
    tokens.push_back(static_cast<Token>(any_in(0, 1)));
  return tokens;
}

TEST(Erasing, EveryPageLeftIsPartOfItsOwnersPromptAndNoLastingPromptLosesAWholePage) {
  EXPECT_TRUE(rc::check([] {
    const bool is_roomy = any_in(0, 2) > 0;
    ErasableCache cache(is_roomy && any_in(0, 1) == 0 ? kCheckpoints : CheckpointShape(),
                        is_roomy ? 400 : 12);
    std::vector<Sent> all;
    std::vector<Sent> live;
    for (size_t step = any_in(1, 14); step > 0; --step) {
      const size_t kind = any_in(0, 5);
      const Owner owner = kind < 2 ? static_cast<Owner>(kind) : owner_for(std::to_string(step));
      live.push_back(all.emplace_back(any_continuation(all), owner));
      store(cache.ram, live.back().tokens, "", owner);
      cache.disk.flush();
      const Owner gone = any_of(live).owner;
      if (!is_deletable(gone) || any_in(0, 1) == 0) continue;
      cache.erase(gone);
      std::erase_if(live, [&](const Sent& sent) { return sent.owner == gone; });
      for (const bool on_disk : {false, true}) {
        for (const Sent& page : cache.pages(on_disk)) {
          RC_ASSERT(std::ranges::any_of(live, [&](const Sent& sent) {
            return sent.owner == page.owner && starts_with(sent.tokens, page.tokens);
          }));
        }
        for (const Sent& sent : live) {
          if (!is_deletable(sent.owner) && (is_roomy || on_disk))
            RC_ASSERT(cache.longest(sent.tokens, on_disk) + kSlots > sent.tokens.size());
        }
      }
    }
  }));
}

TEST(Erasing, AConversationKeepsItsPagesUntilItsLastResponseIsDeleted) {
  ErasableCache cache(kCheckpoints);
  const Tokens first(9, 1);
  const Tokens second(22, 1);
  store(cache.ram, first, "", owner_for("first"));
  store(cache.ram, second, "", owner_for("second"));
  cache.erase(owner_for("first"));
  EXPECT_EQ(cache.ram.match({second, ""}).tokens, second.size());
  EXPECT_EQ(cache.longest(second, true), second.size());
  cache.erase(owner_for("second"));
  EXPECT_EQ(cache.ram.used_pages(), 0U);
  EXPECT_EQ(cache.entries_on_disk(), 0U);
}

TEST(Erasing, AShorterResponseKeepsTheWholePagesThatALongerOneHadComputed) {
  ErasableCache cache;
  store(cache.ram, Tokens(22, 1), "", owner_for("long"));
  store(cache.ram, Tokens(13, 1), "", owner_for("short"));
  cache.erase(owner_for("long"));
  for (const bool on_disk : {false, true}) EXPECT_EQ(cache.longest(Tokens(22, 1), on_disk), 12U);
}

TEST(Erasing, RunningWorkOfADeletedOwnerLeavesNothingAndAnothersKeepsItsPages) {
  ErasableCache cache;
  const Owner deleted = owner_for("deleted");
  store(cache.ram, Tokens(16, 1), "", deleted);
  {
    Writer own(cache.ram, Tokens(16, 1), "", deleted);
    const Writer other(cache.ram, Tokens(8, 1), "", Owner::kUnlisted);
    cache.erase(deleted);
    own.append(Tokens(9, 2));
    EXPECT_TRUE(own.intact() && other.intact());
  }
  store(cache.ram, Tokens(7, 3), "", deleted);
  EXPECT_EQ(cache.ram.used_pages(), 2U);
  for (const bool on_disk : {false, true}) {
    ASSERT_EQ(cache.pages(on_disk).size(), 2U);
    EXPECT_EQ(cache.pages(on_disk).front().owner, Owner::kUnlisted);
  }
}

}  // namespace
}  // namespace reprise::testing
