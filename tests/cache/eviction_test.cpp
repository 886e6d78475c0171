#include <gtest/gtest.h>

#include <array>
#include <random>

#include "support/fake_state.h"

namespace reprise::testing {
namespace {

// RAM for 16,000 tokens.
class Flood : public ::testing::TestWithParam<std::tuple<size_t, size_t, int>> {
 protected:
  // Sends `tokens` with so many more of its own, and returns how many were cached.
  size_t send(Tokens& tokens, size_t own) {
    tokens.resize(tokens.size() + own, next++);
    const auto lease = cache.acquire({tokens});
    const size_t cached = lease->length();
    for (size_t at = cached; at < tokens.size(); at = lease->length()) {
      const size_t count = std::min<size_t>(256, tokens.size() - at);
      lease->reserve(at + count);
      lease->commit(TokenSpan(tokens).subspan(at, count));
    }
    return cached;
  }

  void converse(size_t conversations, size_t turns, size_t turn_tokens) {
    for (; conversations > 0; --conversations) {
      Tokens history;
      for (size_t turn = 0; turn < turns; ++turn) send(history, turn == 0 ? 1500 : turn_tokens);
    }
  }

  void repeat_prompts_soon() {
    std::vector<Tokens> prompts(70);
    for (size_t number = 0; number < prompts.size(); ++number) {
      send(prompts[number], 2000);
      if (number >= 6) send(prompts[number - 6], 0);
    }
  }

  PrefixCache cache{{.page = {64, 8}, .weight_bytes = 250}, 250};
  Token next = 1;
};

TEST_P(Flood, ASkillUsedThreeTimesSurvivesItWhateverCameBefore) {
  const auto [one_off, first_flood, before] = GetParam();
  if (before == 1) converse(1, 10, 300);
  if (before == 2) converse(30, 4, 300);
  if (before == 3) converse(5, 6, 25);
  if (before == 4) repeat_prompts_soon();
  for (size_t use = 0; use < 10; ++use) {
    Tokens skill(3000, 0);
    const size_t cached = send(skill, 30);
    if (use >= 3) EXPECT_EQ(cached, 3000U) << use;
    for (size_t sent = 0; use >= first_flood && sent < 24000; sent += one_off) {
      Tokens prompt;
      send(prompt, one_off);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Eviction, Flood,
                         ::testing::Combine(::testing::Values(100, 2000, 12000),
                                            ::testing::Values(0, 2), ::testing::Range(0, 5)));

// The traces in bench/trace_test.cpp have no checkpoints. These figures move with any change to
// what one is worth.
TEST(Eviction, ConversationsThatNeedCheckpointsHaveTheseHits) {
  const auto hits = [](size_t capacity) {
    PrefixCache cache({kShape, kCheckpoints}, capacity);
    std::mt19937 random(1);  // NOLINT(cert-msc51-cpp,cert-msc32-c)
    std::vector<Tokens> histories(12);
    size_t tokens = 0;
    for (Token turn = 1; turn <= 600; ++turn) {
      Tokens& history = histories[random() % histories.size()];
      // A conversation starts anew after the shared opening, has its end edited, or goes on.
      const size_t choice = random() % 8;
      if (history.empty() || choice == 0) history.assign(16, 0);
      if (choice == 1) history.resize(history.size() - (history.size() / 3));
      history.resize(history.size() + 3 + (random() % 12), turn);
      tokens += cache.match({history}).tokens;
      store(cache, history);
    }
    return tokens;
  };
  EXPECT_EQ((std::array{hits(100), hits(200), hits(400)}),
            (std::array<size_t, 3>{6289, 16288, 24243}));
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
