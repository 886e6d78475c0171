#include <gtest/gtest.h>

#include "support/fake_state.h"

namespace reprise::testing {
namespace {

// RAM for 16,000 tokens, a Skill of 3,000, and 24,000 of one-off prompts between its uses.
TEST(Eviction, ASkillUsedThreeTimesSurvivesOneOffsOfAnySize) {
  constexpr size_t kPage = 64;
  for (const size_t one_off : {100, 500, 1000, 3000, 8000, 12000}) {
    for (const size_t first_flood : {0, 2}) {
      PrefixCache cache({.page = {kPage, 8}, .weight_bytes = 250}, 16000 / kPage);
      Token next = 1;
      const auto send = [&](Tokens tokens, size_t own) {
        tokens.resize(tokens.size() + own, next++);
        const auto lease = cache.acquire({tokens});
        const size_t cached = lease->length();
        for (size_t at = cached; at < tokens.size(); at = lease->length()) {
          const size_t count = std::min<size_t>(256, tokens.size() - at);
          lease->reserve(at + count);
          lease->commit(TokenSpan(tokens).subspan(at, count));
        }
        return cached;
      };
      for (size_t use = 0; use < 10; ++use) {
        const size_t cached = send(Tokens(3000, 0), 30);
        if (use >= 3) EXPECT_EQ(cached, 3000U) << one_off << " " << first_flood << " " << use;
        for (size_t sent = 0; use >= first_flood && sent < 24000; sent += one_off)
          send({}, one_off);
      }
    }
  }
}

TEST(Eviction, OfLikePromptsTheOldestGoesFirstFromItsEnd) {
  PrefixCache cache({kShape}, 8);
  for (Token token = 0; token < 4; ++token) store(cache, Tokens(8, token));
  store(cache, Tokens(4, 4));
  EXPECT_EQ(cache.match({Tokens(8, 0)}).tokens, 4U);
}

TEST(Eviction, APinOutlastsAnyFloodUntilItExpires) {
  for (const CheckpointShape checkpoints : {CheckpointShape(), kCheckpoints}) {
    PrefixCache cache({kShape, checkpoints}, 20);
    const Tokens pinned(10, 0);
    const auto flood = [&](Token repeats) {
      for (Token use = 0; use < 300; ++use) store(cache, Tokens(16, 1 + (use / repeats)));
    };
    cache.pin({"pin", "", pinned, 100});
    store(cache, pinned);
    cache.expire_pins(99);
    flood(3);
    EXPECT_EQ(cache.match({pinned}).tokens, 10U);
    EXPECT_EQ(cache.spare_pages(20), checkpoints.needed() ? 14U : 17U);
    cache.expire_pins(100);
    EXPECT_EQ(cache.spare_pages(20), 20U);
    flood(1);
    EXPECT_EQ(cache.match({pinned}).tokens, 0U);
  }
}

TEST(Eviction, APinGivesWayToASequenceThatNeedsAllOfTheCache) {
  PrefixCache cache({kShape}, 10);
  cache.pin({"pin", "", Tokens(18, 0), 100});
  store(cache, Tokens(18, 0));
  store(cache, Tokens(40, 1));
  EXPECT_EQ(cache.match({Tokens(40, 1)}).tokens, 40U);
}

}  // namespace
}  // namespace reprise::testing
