#include "runtime/budget.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace reprise {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Budget plan(size_t memory, std::optional<size_t> cache, std::optional<size_t> context) {
  return Budget::plan({.page = {10, 100}, .host_bytes = 1000, .max_context = 500}, memory, cache,
                      context);
}

TEST(Budget, TheContextIsTheLargestThatFits) {
  EXPECT_EQ(plan(100'000, {}, {}).cache_pages, 250U);
  EXPECT_EQ(plan(100'000, {}, {}).context, 500U);
  EXPECT_EQ(plan(100'000, 1250, {}).context, 120U);
  EXPECT_EQ(plan(1400, {}, {}).context, 20U);
}

TEST(Budget, TheDefaultCacheGrowsToHoldTheContextAskedFor) {
  EXPECT_EQ(plan(6000, {}, 400).cache_pages, 40U);
}

TEST(Budget, ARequestAlsoNeedsTheBlocksOfItsSlidingWindow) {
  // A long request holds 5 blocks of 3 pages, and the shortest 2.
  const EngineInfo engine{.page = {10, 100},
                          .checkpoint = {.window = 20, .block_pages = 3, .block_tokens = 10},
                          .max_context = 500,
                          .max_step_tokens = 10};
  EXPECT_EQ(Budget::plan(engine, 100'000, 4000, {}).context, 250U);
  EXPECT_EQ(Budget::plan(engine, 100'000, 700, {}).context, 10U);
  EXPECT_EQ(Budget::plan(engine, 6000, {}, 400).cache_pages, 55U);
  EXPECT_THAT([&] { Budget::plan(engine, 100'000, 600, {}); },
              ThrowsMessage<Error>(HasSubstr("10 tokens take 700 B")));
}

TEST(Budget, TheDefaultContextLeavesRoomForTwoCheckpoints) {
  const EngineInfo engine{
      .page = {10, 100}, .checkpoint = {.fixed_bytes = 450}, .max_context = 500};
  EXPECT_EQ(Budget::plan(engine, 100'000, 4000, {}).context, 300U);
  EXPECT_EQ(Budget::plan(engine, 100'000, 4000, 400).context, 400U);
  EXPECT_EQ(Budget::plan(engine, 100'000, 600, {}).context, 30U);
}

TEST(Budget, BesideMappedWeightsTheDefaultCacheLeavesOnlyHeadroom) {
  constexpr size_t kGiB = size_t{1} << 30U;
  const auto cache_mib = [](size_t weights, bool is_mapped) {
    const EngineInfo engine{
        .page = {64, kGiB / 1024}, .mapped_bytes = is_mapped ? weights : 0, .host_bytes = weights};
    return Budget::plan(engine, 24 * kGiB, {}, {}).cache_pages;
  };
  EXPECT_EQ(cache_mib(20 * kGiB, false), 2048U);
  EXPECT_EQ(cache_mib(20 * kGiB, true), 3072U);
  EXPECT_EQ(cache_mib(23 * kGiB, true), 512U);
  EXPECT_EQ(cache_mib(kGiB, true), 6144U);
}

TEST(Budget, WhatCannotBeMetNamesItsFlag) {
  EXPECT_THAT([] { plan(100'000, {}, 501); }, ThrowsMessage<Error>(HasSubstr("--ctx-size 501")));
  EXPECT_THAT([] { plan(100'000, 1000, 400); }, ThrowsMessage<Error>(HasSubstr("is too small")));
  EXPECT_THAT([] { plan(2000, 5000, {}); }, ThrowsMessage<Error>(HasSubstr("lower --cache-ram")));
}

}  // namespace
}  // namespace reprise
