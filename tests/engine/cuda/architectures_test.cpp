// What holds for each architecture of the cuda engine.
#include <gmock/gmock.h>

#include "engine/native/native_engine.h"
#include "support/driver.h"
#include "support/exactness.h"
#include "support/gpu.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

class OnTheGpu : public ::testing::TestWithParam<const char*> {};

TEST_P(OnTheGpu, LogitsAgreeWithTheCpus) {
  const TinyModel shape{.architecture = GetParam(), .window = 100};
  const TinyFile model(shape);
  const GgufFile file(model.path());
  const Tokens tokens = random_tokens(150, 1);
  const std::vector<float> differences =
      sorted_differences(Driver(*make_cuda_engine(file), tokens).finish(),
                         Driver(*native::make_engine(file, 1, GGML_TYPE_F16), tokens).finish());
  // Where two experts all but tie, rounding picks either.
  EXPECT_LT(differences[shape.has_experts() ? tokens.size() * 3 / 4 : tokens.size() - 1], 0.02F);
}

TEST_P(OnTheGpu, LogitsHaveTheSameBitsInAnyBatchesAfterRestoresAndWrongGuesses) {
  const TinyFile model({.architecture = GetParam(), .type = GGML_TYPE_Q4_0, .window = 40});
  const GgufFile file(model.path());
  const auto alone = make_cuda_engine(file);
  const auto engine = make_cuda_engine(file, {.cpu_moe = true}, {256, 64});
  expect_property(2, [&] { check_any_batches(*engine, *alone, 100); });
}

TEST_P(OnTheGpu, ASliceThatWantsOnlyItsLastLogitsGetsTheSameBits) {
  const TinyFile model({.architecture = GetParam()});
  expect_same_last_logits(*make_cuda_engine(GgufFile(model.path())), 6);
}

TEST_P(OnTheGpu, FusedMatricesGiveTheBitsOfSeparateOnes) {
  const auto logits = [](bool fuses) {
    const TinyFile model({.architecture = GetParam(), .type = GGML_TYPE_Q8_0, .fuses = fuses});
    return Driver(*make_cuda_engine(GgufFile(model.path())), random_tokens(5, 1)).finish();
  };
  EXPECT_TRUE(same_bits(logits(true), logits(false)));
}

INSTANTIATE_TEST_SUITE_P(CudaEngine, OnTheGpu, ::testing::ValuesIn(kNativeArchitectures),
                         [](const auto& test) { return test_name_of(test.param); });

TEST(CudaEngine, ASnapshotWithinAStepResumesWithTheSameBits) {
  for (const char* architecture : {"qwen35", "lfm2"}) {
    const TinyFile model({.architecture = architecture});
    const auto engine = make_cuda_engine(GgufFile(model.path()));
    expect_property(2, [&] { check_snapshots(*engine, 10); });
  }
}

}  // namespace
}  // namespace reprise::testing
