#include "runtime/checkpoint_plan.h"

#include <gmock/gmock.h>

namespace reprise {
namespace {

using ::testing::ElementsAre;

// With the pages of Qwen3.5's 35B.
std::vector<size_t> planned_positions(size_t checkpoint_bytes, size_t prompt_length) {
  const EngineInfo engine{
      .page = {64, 1'320'000}, .checkpoint = {checkpoint_bytes}, .efficient_tokens = 256};
  const CheckpointPlan plan(engine, prompt_length, std::array<size_t, 1>{700});
  std::vector<size_t> positions;
  for (size_t at = plan.next_after(0); at < prompt_length; at = plan.next_after(at)) {
    EXPECT_GT(plan.demand_at(at), 0);
    positions.push_back(at);
  }
  return positions;
}

TEST(CheckpointPlan, SpacesLargeCheckpointsFurtherButKeepsThoseAtBoundaries) {
  EXPECT_THAT(planned_positions(1'000'000, 1400),
              ElementsAre(256, 512, 700, 768, 1024, 1280, 1399));
  EXPECT_THAT(planned_positions(66'000'000, 4000),
              ElementsAre(256, 512, 700, 1024, 2048, 3072, 3999));
}

}  // namespace
}  // namespace reprise
