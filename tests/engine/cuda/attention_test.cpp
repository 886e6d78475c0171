#include <gtest/gtest.h>

#include <list>
#include <map>
#include <numeric>
#include <set>

#include "engine/cuda/attention_plan.h"
#include "engine/native/native_engine.h"
#include "support/driver.h"
#include "support/gpu.h"
#include "support/property.h"
#include "support/recorder.h"

namespace reprise::testing {
namespace {

// Sequences whose pages are only numbers.
struct PlannedStep {
  void add(size_t shared_pages, size_t position, size_t count) {
    std::vector<PageId>& table = tables.emplace_back(ceil_div(position + count, 64));
    for (size_t i = 0; i < table.size(); ++i)
      table[i] = std::bit_cast<PageId>((i < shared_pages ? 1 : 100'000 * tables.size()) + i);
    for (size_t at = position; at < position + count; ++at)
      tokens.push_back({.place = {table, at}, .window_pages = table, .horizon = at});
  }

  std::list<std::vector<PageId>> tables;
  std::vector<layers::StepToken> tokens;
};

// How many positions the tiles of a wave show each token. They must be in that token's own pages.
std::vector<int> positions_seen(const cuda::AttentionPlan& plan, const cuda::AttentionWave& wave,
                                const PlannedStep& step, const cuda::AttentionLimits& limits) {
  std::vector<int> seen(step.tokens.size());
  for (const auto* tiles : {&wave.whole, &wave.split}) {
    for (const cuda::AttentionTile& tile : *tiles) {
      RC_ASSERT(std::cmp_less_equal(
          tile.count, tiles == &wave.whole ? limits.whole_tokens : limits.split_tokens));
      for (const cuda::Attender& attender :
           std::span(wave.attenders).subspan(tile.first, tile.count)) {
        const int begin = std::max(tile.begin, attender.begin);
        const int end = std::min(tile.end, attender.end);
        seen[attender.token] += end - begin;
        for (int page = begin / 64; page * 64 < end; ++page)
          RC_ASSERT(plan.tables.at(tile.table + page) ==
                    step.tokens[attender.token].place.pages[page]);
      }
    }
  }
  return seen;
}

TEST(AnAttentionPlan, GivesEachTokenEachOfItsPagesOnceAndSlotsOfItsOwn) {
  expect_property(200, [] {
    PlannedStep step;
    for (size_t count = any_in(1, 6); count > 0; --count) {
      const size_t position = any_in(0, 6000);
      step.add(any_in(0, 1) == 0 ? position / 64 : any_in(0, position / 64), position,
               any_of<size_t>({1, 1, 3, 70}));
    }
    const layers::KvGroup group{.window = any_of<size_t>({0, 0, 100, 1024})};
    const cuda::AttentionLimits limits{any_in(1, 32), any_in(1, 16), any_in(1, 8), any_in(0, 40)};
    const cuda::AttentionPlan plan(group, step.tokens, limits);

    // For each token, where its positions go on, and in which slot its sums wait.
    std::vector<int> next(step.tokens.size());
    std::vector<int> carried(next.size(), -1);
    for (size_t t = 0; t < next.size(); ++t)
      next[t] = static_cast<int>(group.view_of(step.tokens[t]).begin);
    std::map<int, int> owners;
    for (const cuda::AttentionWave& wave : plan.waves) {
      const std::vector<int> seen = positions_seen(plan, wave, step, limits);
      for (const cuda::Attender& attender : wave.attenders) {
        RC_ASSERT(seen[attender.token] == attender.end - attender.begin);
        RC_ASSERT(attender.begin == std::exchange(next[attender.token], attender.end));
        RC_ASSERT(attender.carry_from == std::exchange(carried[attender.token], attender.carry_to));
        std::vector<int> slots(attender.slots);
        std::iota(slots.begin(), slots.end(), attender.first_slot);
        std::ranges::copy_if(std::array{attender.carry_from, attender.carry_to},
                             std::back_inserter(slots), [](int slot) { return slot >= 0; });
        RC_ASSERT(std::set(slots.begin(), slots.end()).size() == slots.size());
        for (const int slot : slots)
          RC_ASSERT(owners.emplace(slot, attender.token).first->second == attender.token);
      }
    }
    for (size_t t = 0; t < next.size(); ++t) {
      RC_ASSERT(std::cmp_equal(next[t], group.view_of(step.tokens[t]).end));
      RC_ASSERT(carried[t] == -1);
    }
    RC_ASSERT(std::cmp_less(owners.rbegin()->first, step.tokens.size() + limits.spare_slots));
  });
}

TEST(AnAttentionPlan, ReadsASharedPrefixOnceForAllItsSequences) {
  PlannedStep step;
  for (size_t agent = 0; agent < 17; ++agent) step.add(agent == 5 ? 0 : 256, 16384 + agent, 1);
  const cuda::AttentionPlan plan({}, step.tokens, {32, 16, 8, 4096});
  // One pass for the sixteen and one for the stranger, and then each one's own last segment.
  ASSERT_EQ(plan.waves.size(), 1U);
  EXPECT_EQ(plan.waves[0].split.size(), 32 + 32 + 17U);
  EXPECT_TRUE(plan.waves[0].whole.empty());
}

TEST(AnAttentionPlan, KeepsALargeGpuBusyWithAShortTurnOnALongConversation) {
  PlannedStep step;
  step.add(0, 100'000, 100);
  const cuda::AttentionPlan plan({}, step.tokens, {16, 8, 33, 4096});
  EXPECT_LE(plan.waves.size(), 7U);
  EXPECT_GT(plan.waves[0].split.size(), 264U);
  EXPECT_TRUE(plan.waves[0].whole.empty());
}

TEST(GpuAttention, HasTheSameBitsInWavesAsAtOnce) {
  const TinyFile model({.layers = 1, .width = 32, .heads = 1, .kv_heads = 1});
  const GgufFile file(model.path());
  // With one processor there are 32 spare slots, and these tokens have seven segments each.
  const auto logits = [&](int processors) {
    const auto engine = make_cuda_engine(file, {}, {3200, processors});
    Driver driver(*engine, random_tokens(3108, 1));
    Slice slice = driver.take(3108);
    slice.outputs = 8;
    slice.logits = slice.logits.last(8 * kTinyVocabulary);
    engine->step({&slice, 1});
    return driver.logits();
  };
  EXPECT_TRUE(same_bits(logits(1), logits(8)));
}

class GpuHeads : public ::testing::TestWithParam<size_t> {};

INSTANTIATE_TEST_SUITE_P(Sizes, GpuHeads, ::testing::Values(16, 80, 128, 256, 512),
                         ::testing::PrintToStringParamName());

TEST_P(GpuHeads, AgreeWithTheCpuAndHaveTheSameBitsWholeSplitAndOnASharedPrefix) {
  const TinyFile model(
      {.layers = 1, .width = 32, .heads = 3, .kv_heads = 1, .head_size = GetParam()});
  const GgufFile file(model.path());
  const auto engine = make_cuda_engine(file);
  const auto run = [&](Engine& on, Driver& driver, size_t count, size_t outputs) {
    for (; count > 0; count -= std::min<size_t>(count, 256)) {
      Slice slice = driver.take(std::min<size_t>(count, 256));
      slice.outputs = count <= 256 ? outputs : 0;
      slice.logits = slice.logits.last(slice.outputs * kTinyVocabulary);
      on.step({&slice, 1});
    }
  };
  const auto last = [](const Driver& driver, size_t rows) {
    return std::span(driver.logits()).last(rows * kTinyVocabulary);
  };
  // Only outputs attend in the last layer. These are enough for whole tiles, across a segment's
  // end.
  const Tokens tokens = random_tokens(1060, 1);
  Driver whole(*engine, tokens);
  run(*engine, whole, 1000, 0);
  run(*engine, whole, 60, 60);
  const auto cpu = native::make_engine(file, 1, GGML_TYPE_F16);
  Driver expected(*cpu, tokens);
  run(*cpu, expected, 1000, 0);
  run(*cpu, expected, 60, 60);
  EXPECT_LT(largest_difference(last(whole, 60), last(expected, 60)), 0.02F);

  std::array others = {Driver(*engine, tokens), Driver(*engine, tokens)};
  for (size_t pages = 9; Driver& other : others) {
    other.share(whole, pages);
    run(*engine, other, other.remaining() - 2, 0);
    pages = 16;
  }
  engine->step(std::array{others[0].take(2), others[1].take(2)});
  for (const Driver& other : others) EXPECT_TRUE(same_bits(last(other, 2), last(whole, 2)));
}

TEST(GpuWindows, HaveTheSameBitsWholeAndSplitAcrossASegmentsEnd) {
  const TinyFile model({.architecture = "gpt-oss",
                        .width = 32,
                        .heads = 2,
                        .kv_heads = 1,
                        .window = 90,
                        .experts = 2,
                        .active_experts = 1});
  const GgufFile file(model.path());
  const Tokens tokens = random_tokens(630, 1);
  const std::vector<float> whole = Driver(*make_cuda_engine(file), tokens).finish();
  EXPECT_TRUE(same_bits(Driver(*make_cuda_engine(file, {}, {200, 1000}), tokens).finish(), whole));
}

}  // namespace
}  // namespace reprise::testing
