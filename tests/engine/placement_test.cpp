#include "engine/llama/placement.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace reprise::llama {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr size_t kGiB = size_t{1} << 30U;
// Llama 3.1 8B in Q8_0.
constexpr Footprint kModel{
    .weight_bytes = 8 * kGiB, .token_bytes = 128 << 10, .max_context = 131072, .layers = 31};

Library gpu(size_t free) {
  return {.gpus = "a GPU", .free_gpu_bytes = free};
}

TEST(Placement, OnTheCpuTheDefaultContextTakesAQuarterOfMemory) {
  const Placement placement = Placement::choose(kModel, {}, {}, 32 * kGiB);
  EXPECT_EQ(placement.gpu_layers, 0U);
  EXPECT_NEAR(placement.context, 64000, 256);
  EXPECT_LE(placement.host_bytes, 16 * kGiB);
}

TEST(Placement, AGpuGetsAllLayersAndTheContextThatFitsBesideThem) {
  const Placement placement = Placement::choose(kModel, {}, gpu(20 * kGiB), 8 * kGiB);
  EXPECT_EQ(placement.gpu_layers, 32U);
  EXPECT_NEAR(placement.context, 88000, 256);
  EXPECT_EQ(placement.host_bytes, 0U);
  EXPECT_EQ(Placement::choose(kModel, {}, gpu(80 * kGiB), 8 * kGiB).context, 131072U);
}

TEST(Placement, WhatDoesNotFitIsRefusedWithTheSizesAndTheFlag) {
  EXPECT_THAT([] { Placement::choose(kModel, {}, gpu(6 * kGiB), 64 * kGiB); },
              ThrowsMessage<Error>(AllOf(HasSubstr("8.0 GiB"), HasSubstr("6.0 GiB of free GPU"),
                                         HasSubstr("--gpu-layers"))));
  EXPECT_EQ(Placement::choose(kModel, {.gpu_layers = 16}, gpu(6 * kGiB), 64 * kGiB).gpu_layers,
            16U);
  EXPECT_THAT([] { Placement::choose(kModel, {.context = 131072}, {}, 16 * kGiB); },
              ThrowsMessage<Error>(AllOf(HasSubstr("16.4 GiB"), HasSubstr("--ctx-size"))));
  EXPECT_THAT([] { Placement::choose(kModel, {.cache_bytes = 10 * kGiB}, {}, 16 * kGiB); },
              ThrowsMessage<Error>(HasSubstr("--cache-ram")));
}

TEST(Placement, HeavyRecurrentStateMeansFewerSequences) {
  Footprint hybrid = kModel;
  hybrid.checkpoint.fixed_bytes = kGiB / 4;
  EXPECT_EQ(Placement::choose(hybrid, {}, gpu(80 * kGiB), 8 * kGiB).sequences, 8U);
  EXPECT_EQ(Placement::choose(hybrid, {}, gpu(10 * kGiB), 8 * kGiB).sequences, 2U);
}

}  // namespace
}  // namespace reprise::llama
