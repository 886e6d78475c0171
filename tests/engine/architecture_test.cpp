// What holds for each architecture of the native engine.
#include <gmock/gmock.h>

#include <algorithm>

#include "base/error.h"
#include "engine/native/native_engine.h"
#include "support/driver.h"
#include "support/exactness.h"
#include "support/reference.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

void open_natively(const TinyModel& model) {
  const TinyFile file(model);
  native::make_engine(GgufFile(file.path()), 1);
}

class EachArchitecture : public ::testing::TestWithParam<const char*> {};

TEST_P(EachArchitecture, LogitsAgreeWithLibllamasOnEveryInstructionSet) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_Q8_0}) {
    const TinyModel shape{
        .architecture = GetParam(), .type = type, .hidden_size = 128, .window = 100};
    const TinyFile model(shape);
    const GgufFile file(model.path());
    const Tokens tokens = random_tokens(650, 1);
    const std::vector<float> expected = libllama_logits(model.path(), tokens);
    for (const native::Kernels* kernels : native::supported_kernels()) {
      const auto engine = native::make_engine(file, 2, GGML_TYPE_F16, *kernels);
      const std::vector<float> differences =
          sorted_differences(Driver(*engine, tokens).finish(), expected);
      // Where two experts all but tie, rounding picks either. That moves the token's logits, and
      // those of tokens that attend to it.
      const size_t agreeing = shape.has_experts() ? tokens.size() * 3 / 4 : tokens.size();
      EXPECT_LT(differences[agreeing - 1], type == GGML_TYPE_F32 ? 0.02F : 0.4F)
          << kernels->name << ' ' << ggml_type_name(type);
    }
  }
}

TEST_P(EachArchitecture, LogitsHaveTheSameBitsInAnyBatchesAfterRestoresAndWrongGuesses) {
  const TinyFile model({.architecture = GetParam(), .type = GGML_TYPE_Q4_0, .window = 150});
  const GgufFile file(model.path());
  expect_property(12, [&] {
    const native::Kernels& kernels = *any_of(native::supported_kernels());
    const auto type = any_of<ggml_type>({GGML_TYPE_I16, GGML_TYPE_F16, GGML_TYPE_Q8_0});
    const auto alone = native::make_engine(file, 1, type, kernels);
    const auto engine = native::make_engine(file, any_in(1, 4), type, kernels);
    check_any_batches(*engine, *alone, 750);
  });
}

TEST_P(EachArchitecture, ASliceThatWantsOnlyItsLastLogitsGetsTheSameBits) {
  const TinyFile model({.architecture = GetParam(), .layers = 4});
  const auto engine = native::make_engine(GgufFile(model.path()), 2);
  expect_same_last_logits(*engine, 30);
}

TEST_P(EachArchitecture, ASnapshotWithinAStepResumesWithTheSameBits) {
  const TinyFile model({.architecture = GetParam(), .window = 70});
  const auto engine = native::make_engine(GgufFile(model.path()), 2);
  expect_property(5, [&] { check_snapshots(*engine, 50); });
}

TEST_P(EachArchitecture, ATrimmedPageHoldsOnlyItsOwnTokens) {
  const TinyFile model({.architecture = GetParam()});
  for (const ggml_type type : {GGML_TYPE_I16, GGML_TYPE_F16, GGML_TYPE_Q8_0})
    expect_clean_trim(*native::make_engine(GgufFile(model.path()), 1, type));
}

TEST_P(EachArchitecture, EachTypeOfPageGivesNearlyTheSameLogitsOnEveryInstructionSet) {
  const TinyFile model({.architecture = GetParam()});
  const GgufFile file(model.path());
  const Tokens tokens = random_tokens(100, 1);
  const std::vector<float> expected =
      Driver(*native::make_engine(file, 1, GGML_TYPE_F16), tokens).finish();
  for (const native::Kernels* kernels : native::supported_kernels()) {
    for (const ggml_type type : {GGML_TYPE_I16, GGML_TYPE_Q8_0}) {
      const std::vector<float> differences = sorted_differences(
          Driver(*native::make_engine(file, 1, type, *kernels), tokens).finish(), expected);
      EXPECT_LT(differences[tokens.size() * 3 / 4], type == GGML_TYPE_I16 ? 0.01F : 0.1F)
          << kernels->name << ' ' << ggml_type_name(type);
    }
  }
}

TEST_P(EachArchitecture, FusedMatricesGiveTheBitsOfSeparateOnes) {
  const auto logits = [](bool fuses) {
    const TinyFile model({.architecture = GetParam(), .type = GGML_TYPE_Q8_0, .fuses = fuses});
    const auto engine = native::make_engine(GgufFile(model.path()), 1);
    return Driver(*engine, random_tokens(20, 1)).finish();
  };
  EXPECT_TRUE(same_bits(logits(true), logits(false)));
}

TEST_P(EachArchitecture, AMissingTensorIsRefusedByItsName) {
  // Gemma 4's values may be its keys, so only a second full layer shows that a matrix is missing.
  TinyModel model{.architecture = GetParam(), .hidden_size = 32};
  if (model.architecture.starts_with("gemma4")) model.layers = 6;
  const TinyFile whole(model);
  for (const std::string& name : GgufFile(whole.path()).tensor_names()) {
    // Tied embeddings need no output matrix, and a file need not have biases.
    const bool is_attention = name.find("attn_") != std::string::npos;
    if ((name == "output.weight" && model.architecture != "gpt-oss") ||
        (is_attention && name.ends_with(".bias")) || name.ends_with("conv1d.bias") ||
        name.ends_with("gate_inp.bias"))
      continue;
    model.lacks = name;
    // Qwen3-Next's interleaved matrices stand in for others, which are named in their place.
    const bool stands_in = model.architecture == "qwen3next" &&
                           (name.ends_with("ssm_in.weight") || name.ends_with("ssm_ba.weight"));
    EXPECT_THAT([&] { open_natively(model); },
                ThrowsMessage<Error>(HasSubstr("lacks the tensor " + (stands_in ? "blk." : name))));
  }
}

TEST_P(EachArchitecture, ASettingThatIsNotImplementedIsRefusedUnlessItIsOff) {
  const auto with = [](double cap) {
    open_natively({.architecture = GetParam(), .settings = {{"attn_logit_softcapping", cap}}});
  };
  EXPECT_THAT([&] { with(50); },
              ThrowsMessage<Error>(HasSubstr("attn_logit_softcapping needs the llama engine")));
  EXPECT_NO_THROW(with(0));
}

INSTANTIATE_TEST_SUITE_P(NativeEngine, EachArchitecture, ::testing::ValuesIn(kNativeArchitectures),
                         [](const auto& test) { return test_name_of(test.param); });

TEST(NativeEngine, RunsAModelInWhichNoLayerAttends) {
  const TinyFile model({.architecture = "qwen35", .settings = {{"nextn_predict_layers", 1}}});
  const auto engine = native::make_engine(GgufFile(model.path()), 2);
  Driver driver(*engine, random_tokens(90, 1));
  driver.run(70);
  driver.save();
  driver.come_back();
  EXPECT_TRUE(same_bits(driver.finish(), Driver(*engine, random_tokens(90, 1)).finish()));
}

TEST(ADraftHead, HasTheSameBitsColdAndAfterRestoresAndWrongGuesses) {
  for (const char* architecture : {"qwen35", "qwen35moe", "qwen3next"}) {
    const TinyFile model(
        {.architecture = architecture, .type = GGML_TYPE_Q8_0, .has_draft_head = true});
    const GgufFile file(model.path());
    const auto engine = native::make_engine(file, EngineOptions{.threads = 2});
    const auto headless = native::make_engine(file, EngineOptions{.draft_tokens = 0});
    expect_exact_head(*engine, *headless);
    expect_clean_trim(*engine);
    expect_property(3, [&] { check_snapshots(*engine, 20); });
    EXPECT_NE(engine->info().kv_fingerprint, headless->info().kv_fingerprint);
  }
}

TEST(SparseAttention, HasTheSameBitsInAnyBatchesWhereItsChoiceSpansSegments) {
  const TinyFile model({.architecture = "qwen4exp", .type = GGML_TYPE_Q8_0, .sparse_budget = 512});
  const auto engine = native::make_engine(GgufFile(model.path()), 2);
  const Tokens tokens = random_tokens(700, 1);
  Driver alone(*engine, tokens);
  while (alone.remaining() > 0) alone.run(std::min<size_t>(alone.remaining(), 3));
  EXPECT_TRUE(same_bits(Driver(*engine, tokens).finish(), alone.logits()));
}

TEST(Experts, RowsOfManyWavesGiveTheBitsOfTokensAlone) {
  const TinyFile model({.architecture = "qwen3moe", .type = GGML_TYPE_Q8_0, .experts = 64});
  const auto engine = native::make_engine(GgufFile(model.path()), 3);
  ASSERT_GT(engine->info().max_step_tokens, 600U);
  // One token again and again sends more than a wave to each of its experts.
  Tokens tokens = random_tokens(600, 1);
  std::fill_n(tokens.begin(), 300, 7);
  Driver alone(*engine, tokens);
  while (alone.remaining() > 0) alone.run(1);
  EXPECT_TRUE(same_bits(Driver(*engine, tokens).finish(), alone.logits()));
}

}  // namespace
}  // namespace reprise::testing
