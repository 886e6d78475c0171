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

Budget plan_on_device(std::optional<size_t> vram, std::optional<size_t> ram,
                      std::optional<size_t> context = {}, size_t free = 3050) {
  return Budget::plan(
      {.page = {10, 100}, .host_bytes = 1000, .device_bytes = free, .max_context = 500}, 100'000,
      ram, context, vram);
}

TEST(Budget, OnADeviceThePoolSetsTheContextAndMainMemoryIsATier) {
  const Budget budget = plan_on_device({}, {});
  EXPECT_EQ(budget.cache_pages, 30U);
  EXPECT_EQ(budget.context, 300U);
  EXPECT_EQ(budget.host_pages, 250U);
  EXPECT_EQ(plan_on_device(1200, 500).context, 120U);
  EXPECT_EQ(plan_on_device(1200, 500).host_pages, 5U);
  EXPECT_EQ(plan_on_device({}, 0).host_pages, 0U);
  EXPECT_EQ(plan(100'000, {}, {}).host_pages, 0U);
}

TEST(Budget, OnADeviceWhatCannotBeMetNamesItsFlag) {
  const auto refuses = [](const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); };
  EXPECT_THAT([] { plan_on_device(4000, {}); }, refuses("--cache-vram 3.9 KiB does not fit"));
  EXPECT_THAT([] { plan_on_device(500, {}, 100); }, refuses("--cache-vram 500 B is too small"));
  EXPECT_THAT([] { plan_on_device({}, {}, 400); }, refuses("lower --ctx-size"));
  EXPECT_THAT([] { plan_on_device({}, {}, {}, 99); }, refuses("--gpu-memory"));
  EXPECT_THAT([] { plan_on_device({}, 200'000); }, refuses("lower --cache-ram"));
  EXPECT_THAT([] { plan_on_device({}, 99); }, refuses("--cache-ram 99 B holds nothing"));
  EXPECT_THAT([] { plan_on_device({}, {}).pin_pages({10, 100}, 4000, 1); },
              refuses("raise --cache-vram"));
}

TEST(Budget, WhatCannotBeMetNamesItsFlag) {
  EXPECT_THAT([] { plan(100'000, {}, 501); }, ThrowsMessage<Error>(HasSubstr("--ctx-size 501")));
  EXPECT_THAT([] { plan(100'000, 1000, 400); }, ThrowsMessage<Error>(HasSubstr("is too small")));
  EXPECT_THAT([] { plan(2000, 5000, {}); }, ThrowsMessage<Error>(HasSubstr("lower --cache-ram")));
}

}  // namespace
}  // namespace reprise
