// Windows that are held in shared blocks, and which checkpoints go to the tiers.
#include <gmock/gmock.h>

#include <numeric>

#include "support/fake_state.h"
#include "support/slow_tier.h"

namespace reprise::testing {
namespace {

constexpr size_t kBlockPages = 10;
constexpr CheckpointShape kWindow{.window = 8 * kSlots,
                                  .window_token_bytes = kBlockPages * sizeof(uint64_t),
                                  .block_pages = kBlockPages,
                                  .block_tokens = kSlots};

Tokens counting(size_t count, Token first = 0) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

TEST(AWindow, HoldsOnlyTheBlocksThatItsSequenceStillReads) {
  PrefixCache cache({kShape, kWindow}, 1000);
  Writer writer(cache, {});
  for (size_t page = 0; page < 100; ++page) writer.append(counting(kSlots));
  EXPECT_EQ(cache.used_pages(), 100 + (8 * kBlockPages));
}

TEST(AWindow, IsSharedByNeighbouringCheckpointsAndByTheSequencesThatResumeThere) {
  PrefixCache cache({kShape, kWindow}, 1000);
  const Tokens tokens = counting(20 * kSlots);
  {
    Writer writer(cache, {});
    for (size_t page = 0; page < 20; ++page) {
      writer.append(TokenSpan(tokens).subspan(page * kSlots, kSlots));
      writer.checkpoint();
    }
  }
  // Twenty copies of the window would take 1,320.
  const size_t used = 20 + (20 * kBlockPages);
  EXPECT_EQ(cache.used_pages(), used);
  const Writer first(cache, tokens);
  const Writer second(cache, tokens);
  EXPECT_EQ(cache.used_pages(), used);
  EXPECT_EQ(cache.capacity_pages() - cache.available_pages(), 20 + (8 * kBlockPages));
}

TEST(AWindow, OfALongPromptGivesWayBeforeAnotherConversationsEnd) {
  PrefixCache cache({kShape, kWindow}, 400);
  const Tokens earlier = counting(10 * kSlots, 1000);
  store(cache, earlier);
  Writer writer(cache, {});
  for (size_t page = 0; page < 100; ++page) {
    writer.append(counting(kSlots));
    writer.lease->add_checkpoint(1.0 / 16, {});
  }
  EXPECT_EQ(cache.match({earlier}).tokens, earlier.size());
}

TEST(ALargeCheckpoint, GoesToTheTiersOnceATurnAtAForkAndWhereItSavesManyTokens) {
  // It is worth writing for 32 tokens.
  const Geometry geometry{{kSlots, size_t{64} << 10U}, {.fixed_bytes = size_t{4} << 20U}};
  SlowTier tier(geometry);
  PrefixCache cache(geometry, 1000, true, {&tier});
  const Tokens tokens = counting(100);
  {
    Writer writer(cache, {});
    writer.lease->set_turn(50);
    for (size_t length = 10; length <= tokens.size(); length += 10) {
      writer.append(TokenSpan(tokens).subspan(length - 10, 10));
      writer.lease->add_checkpoint(length == 60 ? 2 : 1, [](PageTable) { return true; });
    }
  }
  std::set<size_t> resumable;
  for (size_t length = 1; length <= tokens.size(); ++length) {
    std::future<Found> answer = tier.look_up({.tokens = counting(length)});
    tier.answer_all();
    const Found found = answer.get();
    if (found.checkpoint) resumable.insert(found.resumable);
  }
  EXPECT_THAT(resumable, ::testing::ElementsAre(40, 50, 60, 100));
}

TEST(IdleTime, PreparesATurnsPagesAheadAndLeavesThoseInUseAlone) {
  PrefixCache cache({kShape, kCheckpoints}, 84);
  const auto prepare = [&] {
    size_t pages = 0;
    while (cache.prepare_page()) ++pages;
    return pages;
  };
  EXPECT_EQ(prepare(), 32U + (12 * 3));
  store(cache, counting(7 * kSlots));
  EXPECT_EQ(prepare(), 7U + 3);
  store(cache, counting(45 * kSlots, 1000));
  EXPECT_EQ(prepare(), 6U);
  EXPECT_TRUE(Writer(cache, counting(45 * kSlots, 1000)).intact());
}

// Holds what it is offered, and never writes it.
struct BusyTier : SlowTier {
  using SlowTier::SlowTier;
  void deposit(Deposit deposit) override { held.push_back(std::move(deposit)); }

  std::vector<Deposit> held;
};

TEST(ALargeCheckpoint, DoesNotGiveWayToTheNextBeforeATierHasWrittenIt) {
  const Geometry geometry{{kSlots, size_t{64} << 10U}, {.fixed_bytes = size_t{4} << 20U}};
  BusyTier tier(geometry);
  PrefixCache cache(geometry, 100, true, {&tier});
  const Tokens tokens = counting(12);
  Writer writer(cache, {});
  writer.lease->set_turn(6);
  for (const size_t first : {0, 6}) {
    writer.append(TokenSpan(tokens).subspan(first, 6));
    writer.lease->add_checkpoint(1, [](PageTable) { return true; });
  }
  EXPECT_EQ(cache.match({tokens}).tokens, 6U);
  tier.held.clear();
  writer.lease->add_checkpoint(1, [](PageTable) { return true; });
  EXPECT_EQ(cache.match({tokens}).tokens, 12U);
}

}  // namespace
}  // namespace reprise::testing
