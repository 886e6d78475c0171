#include <algorithm>
#include <thread>

#include "cache/fetch_pace.h"
#include "cache/host/tier.h"
#include "cache/restore.h"
#include "support/fake_state.h"
#include "support/property.h"
#include "support/slow_tier.h"

namespace reprise::testing {
namespace {

constexpr size_t kPoolPages = 16;
// Host RAM of these sizes relays, and takes what is demoted.
constexpr size_t kLargeHost = 80;
constexpr size_t kSmallHost = 24;

// Holds what it is offered, until the test lets it write.
struct LaggingTier : SlowTier {
  using SlowTier::SlowTier;
  void deposit(Deposit deposit) override { held.push_back(std::move(deposit)); }
  void flush() override {
    for (Deposit& deposit : std::exchange(held, {})) SlowTier::deposit(std::move(deposit));
  }

  std::vector<Deposit> held;
};

// A pool on a device, with host RAM and a slow tier behind it.
struct DeviceCache {
  explicit DeviceCache(size_t host_pages, CheckpointShape checkpoints = {},
                       std::shared_ptr<DevicePages> pages = nullptr)
      : device(pages ? std::move(pages) : std::make_shared<DevicePages>(kShape.bytes, kPoolPages)),
        slow({kShape, checkpoints}),
        host({kShape, checkpoints}, host_pages, kPoolPages, device, {&slow}, [] {}),
        pool({kShape, checkpoints}, kPoolPages, true, {&host, &slow}, device, true) {}

  // As a request, which asks the tier before it takes any page.
  void put(const Tokens& tokens, std::string_view cache_namespace = "",
           Owner owner = Owner::kListed) {
    restore(host, tokens, cache_namespace, owner);
    store(pool, tokens, cache_namespace, owner);
  }

  void restore(Tier& tier, const Tokens& tokens, std::string_view cache_namespace = "",
               Owner owner = Owner::kListed) {
    for (Restore restoring(pool, tier, {tokens, cache_namespace}, owner); !restoring.advance();) {
      slow.answer_all();
      std::this_thread::yield();
    }
  }

  // Where a sequence resumes. Its state there must be right.
  size_t get(Tier& tier, const Tokens& tokens, std::string_view cache_namespace = "") {
    restore(tier, tokens, cache_namespace);
    const Tokens prefix(tokens.data(),
                        tokens.data() + pool.match({tokens, cache_namespace}).tokens);
    for (PageId page : pool.read({prefix, cache_namespace}).checkpoint)
      EXPECT_EQ(*states_of(page), state_of(prefix));
    EXPECT_TRUE(Writer(pool, prefix, cache_namespace).intact());
    return prefix.size();
  }

  void empty_pool() {
    pool.demote(kPoolPages);
    host.flush();
    pool.acquire({{}, "other"}, PrefixCache::Purpose::kBackground)->reserve(kPoolPages * kSlots);
  }

  void erase(Owner owner) {
    pool.erase({&owner, 1});
    EXPECT_TRUE(host.erase({owner}).get());
  }

  std::shared_ptr<DevicePages> device;
  LaggingTier slow;
  host::Tier host;
  PrefixCache pool;
};

Tokens any_offshoot(const std::vector<Tokens>& earlier) {
  Tokens tokens = earlier.empty() ? Tokens() : any_of(earlier);
  tokens.resize(std::min<size_t>(tokens.size() - std::min(tokens.size(), any_in(0, 9)), 20));
  for (size_t more = any_in(1, 9); more > 0; --more)
    tokens.push_back(static_cast<Token>(any_in(0, 1)));
  return tokens;
}

TEST(HostRam, OfAnySizeGivesBackOnlyRightStateAndSoDoesTheTierBehindIt) {
  size_t restored = 0;
  EXPECT_TRUE(rc::check([&] {
    DeviceCache cache(any_in(1, kLargeHost), any_in(0, 1) == 0 ? kCheckpoints : CheckpointShape());
    std::vector<Tokens> sent;
    for (size_t step = any_in(1, 30); step > 0; --step) {
      const char* cache_namespace = any_of<const char*>({"a", "a", "b"});
      cache.put(sent.emplace_back(any_offshoot(sent)), cache_namespace);
      if (any_in(0, 3) == 0) cache.pool.demote_ahead();
      if (any_in(0, 4) == 0) cache.empty_pool();
      const Tokens& wanted = any_of(sent);
      if (any_in(0, 4) == 0) {
        cache.host.flush();
        cache.slow.flush();
        cache.get(cache.slow, wanted, cache_namespace);
      }
      const size_t before = cache.pool.match({wanted, cache_namespace}).tokens;
      restored += cache.get(cache.host, wanted, cache_namespace) > before ? 1 : 0;
      RC_ASSERT(!::testing::Test::HasFailure());
    }
  }));
  EXPECT_GT(restored, 0U);
}

TEST(HostRam, KeepsOnlyPagesOfTheirOwnersPromptsAndNothingOnceAllAreErased) {
  EXPECT_TRUE(rc::check([] {
    DeviceCache cache(any_in(1, kLargeHost), any_in(0, 1) == 0 ? kCheckpoints : CheckpointShape());
    std::vector<Tokens> sent;
    std::map<Owner, Tokens> live;
    for (size_t step = any_in(1, 20); step > 0 || !live.empty(); step -= step > 0 ? 1 : 0) {
      if (step > 0) {
        const Owner owner = owner_for(std::to_string(step));
        cache.put(live[owner] = sent.emplace_back(any_offshoot(sent)), "", owner);
        if (any_in(0, 2) > 0) continue;
      }
      const auto gone = std::next(live.begin(), static_cast<ptrdiff_t>(any_in(1, live.size())) - 1);
      cache.erase(live.extract(gone).key());
      std::vector<Tokens> paths;
      for (const PageList::Item& item : cache.host.list("", 999).items) {
        Tokens path = item.parent == PageList::kNoParent ? Tokens() : paths[item.parent];
        path.insert(path.end(), item.tokens.begin(), item.tokens.end());
        RC_ASSERT(path.empty() ||
                  (live.contains(item.owner) && starts_with(live.at(item.owner), path)));
        paths.push_back(std::move(path));
      }
    }
    RC_ASSERT(cache.host.load().used_bytes == 0U);
  }));
}

TEST(HostRam, ErasesTheCheckpointOfAnOwnerThatIsDeletedWhileItRuns) {
  DeviceCache cache(kLargeHost, kCheckpoints);
  cache.put(Tokens(kSlots, 1));
  cache.host.flush();
  const size_t lasting = cache.host.load().used_bytes;
  Writer writer(cache.pool, Tokens(kSlots, 1), "", owner_for("deleted"));
  writer.append(Tokens(2, 2));
  writer.checkpoint();
  cache.host.flush();
  EXPECT_GT(cache.host.load().used_bytes, lasting);
  cache.erase(owner_for("deleted"));
  EXPECT_EQ(cache.host.load().used_bytes, lasting);
}

class HostRamOfSize : public ::testing::TestWithParam<size_t> {};

TEST_P(HostRamOfSize, GivesBackAConversationToTheTokenAndOnlyInItsNamespace) {
  for (const CheckpointShape& checkpoints : {CheckpointShape(), kCheckpoints}) {
    DeviceCache cache(GetParam(), checkpoints);
    cache.put(Tokens(22, 1), "a");
    cache.empty_pool();
    EXPECT_EQ(cache.get(cache.host, Tokens(30, 1), "b"), 0U);
    EXPECT_EQ(cache.get(cache.host, Tokens(30, 1), "a"), 22U);
  }
}

TEST_P(HostRamOfSize, KeepsAPinnedPrefixThroughAFlood) {
  DeviceCache cache(GetParam());
  cache.pool.pin({"pin", "", Tokens(10, 1), INT64_MAX});
  cache.put(Tokens(10, 1));
  cache.empty_pool();
  for (Token flood = 2; flood < 60; ++flood) {
    for (size_t use = 0; use < 3; ++use) cache.put(Tokens(12, flood));
  }
  cache.empty_pool();
  EXPECT_GT(cache.host.load().evictions, 0U);
  EXPECT_LE(cache.host.load().used_bytes, GetParam() * kShape.bytes);
  EXPECT_EQ(cache.get(cache.host, Tokens(10, 1)), 10U);
}

TEST_P(HostRamOfSize, ARequestThatWillEvictWaitsForTheCopiesAndAnotherDoesNot) {
  DeviceCache cache(GetParam());
  const Tokens earlier(12 * kSlots, 1);
  const Tokens large(14 * kSlots, 2);
  {
    std::unique_lock stalled(cache.device->downloading);
    store(cache.pool, earlier);
    Restore waiting(cache.pool, cache.host, {large});
    while (!cache.pool.is_draining()) ASSERT_FALSE(waiting.advance());
    EXPECT_FALSE(waiting.advance());
    cache.restore(cache.host, Tokens(3, 3));
    EXPECT_TRUE(cache.pool.is_draining());
    stalled.unlock();
    while (!waiting.advance()) std::this_thread::yield();
  }
  store(cache.pool, large);
  EXPECT_LT(cache.pool.match({earlier}).tokens, earlier.size());
  EXPECT_EQ(cache.get(cache.host, earlier), earlier.size());
}

TEST_P(HostRamOfSize, TakesNothingFromADeviceThatHasFailedAndNorDoesTheTierBehindIt) {
  DeviceCache cache(GetParam(), kCheckpoints);
  {
    Writer writer(cache.pool, {});
    const std::scoped_lock stalled(cache.device->downloading);
    writer.append(Tokens(10, 1));
    writer.checkpoint();
    cache.device->is_broken = true;
  }
  cache.empty_pool();
  cache.slow.flush();
  EXPECT_EQ(cache.host.load().used_bytes, 0U);
  EXPECT_TRUE(cache.slow.entries().empty());
}

TEST_P(HostRamOfSize, AnUploadThatFailsIsAMiss) {
  DeviceCache cache(GetParam());
  cache.put(Tokens(10, 1));
  cache.empty_pool();
  cache.device->is_broken = true;
  EXPECT_EQ(cache.get(cache.host, Tokens(10, 1)), 0U);
  cache.device->is_broken = false;
  EXPECT_EQ(cache.get(cache.host, Tokens(10, 1)), 10U);
}

INSTANTIATE_TEST_SUITE_P(Pages, HostRamOfSize, ::testing::Values(kSmallHost, kLargeHost),
                         ::testing::PrintToStringParamName());

TEST(HostRam, ThatIsNoLargerThanThePoolHoldsWhatThePoolDoesNot) {
  DeviceCache cache(kPoolPages);
  constexpr Token kConversations = 7;  // Of four pages each.
  for (Token own = 0; own < kConversations; ++own) cache.put(Tokens(4 * kSlots, own));
  cache.host.flush();
  for (Token own = 0; own < kConversations; ++own) {
    const Tokens tokens(4 * kSlots, own);
    const size_t in_host = cache.host.look_up({.tokens = tokens}).get().resumable;
    EXPECT_EQ(std::max(in_host, cache.pool.match({tokens}).tokens), tokens.size()) << own;
  }
}

TEST(HostRam, GivesASlowTierWhatThePoolHasEvictedAndCopiesEachPageOnce) {
  DeviceCache cache(kLargeHost);
  for (Token own = 0; own < 5; ++own) cache.put(Tokens(12 * kSlots, own));
  cache.empty_pool();
  cache.slow.flush();
  EXPECT_EQ(cache.device->downloaded_bytes, kShape.bytes * 5 * 12);
  EXPECT_EQ(cache.get(cache.slow, Tokens(12 * kSlots, 0)), 12 * kSlots);
}

TEST(HostRam, ThatCannotBePinnedStillHoldsPages) {
  const auto device = std::make_shared<DevicePages>(kShape.bytes, kPoolPages);
  device->can_pin = false;
  DeviceCache cache(kLargeHost, {}, device);
  cache.put(Tokens(10, 1));
  cache.empty_pool();
  EXPECT_EQ(cache.get(cache.host, Tokens(10, 1)), 10U);
}

TEST(HostRam, PagesOfSeveralSlabsKeepTheirOwnBytes) {
  constexpr size_t kPageBytes = size_t{50} << 20U;
  host::Slabs slabs(std::make_shared<DevicePages>(1, 1), kPageBytes, 7);
  slabs.grow_to(99);
  std::vector<PageId> pages;
  for (size_t index = 7; index-- > 0;) pages.push_back(slabs.page(index));
  const auto mark = [](size_t seam) { return std::vector(8, static_cast<std::byte>(seam)); };
  for (size_t seam = 1; seam < 7; ++seam) slabs.upload(pages, (seam * kPageBytes) - 4, mark(seam));
  for (size_t seam = 1; seam < 7; ++seam) {
    std::vector<std::byte> bytes(8);
    slabs.download(pages, (seam * kPageBytes) - 4, bytes);
    EXPECT_EQ(bytes, mark(seam));
  }
}

TEST(ATiersHit, IsDeclinedOnlyWhereFetchingIsKnownToBeSlowerThanComputing) {
  FetchPace pace("slow");
  const Found found{.resumable = 100, .pages = {{.bytes = 1000}}};
  EXPECT_EQ(pace.if_faster({.token_ms = 0.01}, found).resumable, 100U);
  pace.add(1000, 150);
  EXPECT_EQ(pace.if_faster({.token_ms = 0.01}, found).resumable, 0U);
  // Computing would take 100 ms, which is too little less to go by.
  EXPECT_EQ(pace.if_faster({.token_ms = 1}, found).resumable, 100U);
  EXPECT_EQ(pace.if_faster({}, found).resumable, 100U);
}

}  // namespace
}  // namespace reprise::testing
