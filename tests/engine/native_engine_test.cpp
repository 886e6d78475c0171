#include "engine/native/native_engine.h"

#include <list>

#include "support/driver.h"
#include "support/property.h"
#include "support/reference.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

// Some that have kernels, and Q2_K for those that are converted.
const std::vector<ggml_type> kTypes = {
    GGML_TYPE_F32,  GGML_TYPE_F16,  GGML_TYPE_BF16,   GGML_TYPE_Q8_0,  GGML_TYPE_Q4_0,
    GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1,   GGML_TYPE_Q4_K,  GGML_TYPE_Q5_K,
    GGML_TYPE_Q6_K, GGML_TYPE_Q3_K, GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4, GGML_TYPE_Q2_K};
const std::vector<ggml_type> kKvTypes = {GGML_TYPE_I16, GGML_TYPE_F16, GGML_TYPE_Q8_0};

// Steps the drivers together, each by any number of tokens, mostly one or many.
void finish_in_any_batches(Engine& engine, std::list<Driver>& drivers) {
  while (std::ranges::any_of(drivers, &Driver::remaining)) {
    std::vector<Slice> slices;
    size_t budget = engine.info().max_step_tokens;
    for (Driver& driver : drivers) {
      const size_t wanted = any_of<size_t>({1, any_in(0, 9), any_in(0, 250)});
      const size_t count = std::min({wanted, driver.remaining(), budget});
      if (count > 0) slices.push_back(driver.take(count));
      budget -= count;
    }
    if (!slices.empty()) engine.step(slices);
  }
}

TEST(NativeEngine, LogitsHaveTheSameBitsInAnyChunksAndBatchesOnAnyThreads) {
  EXPECT_TRUE(rc::check([] {
    const ggml_type type = any_of(kTypes);
    // A row of a K-quant is whole blocks of 256, also in the matrix after attention.
    const bool is_k_quant = ggml_blck_size(type) > 32;
    const size_t kv_heads = any_in(1, 2);
    const auto head_size = any_of<size_t>({32, 64, is_k_quant ? 128U : 96U});
    const TinyFile model(
        {.architecture = any_of<std::string>({"llama", "qwen2", "qwen3"}),
         .type = type,
         .hidden_size = is_k_quant ? 256 : 32 * any_in(1, 3),
         .heads = is_k_quant ? 256 / head_size : kv_heads * any_of<size_t>({1, 2, 3, 7}),
         .kv_heads = kv_heads,
         .head_size = head_size});
    const GgufFile file(model.path());
    const native::Kernels& kernels = *any_of(native::supported_kernels());
    const ggml_type kv_type = any_of(kKvTypes);
    const auto alone = native::make_engine(file, 1, kv_type, kernels);
    const auto together = native::make_engine(file, any_in(1, 5), kv_type, kernels);

    std::vector<Tokens> prompts;
    std::list<Driver> drivers;
    for (size_t count = any_in(1, 3); count > 0; --count) {
      prompts.push_back(random_tokens(any_in(1, count == 1 ? 1200 : 100), count));
      drivers.emplace_back(*together, prompts.back());
    }
    finish_in_any_batches(*together, drivers);
    for (size_t index = 0; const Driver& driver : drivers) {
      RC_ASSERT(same_bits(driver.logits(), Driver(*alone, prompts[index++]).finish()));
    }
  }));
}

TEST(NativeEngine, SequencesThatShareSomePagesGetTheBitsOfEachAlone) {
  const TinyFile model({.heads = 14});
  const GgufFile file(model.path());
  const Tokens common = random_tokens(1100, 0);
  for (const ggml_type kv_type : kKvTypes) {
    const auto engine = native::make_engine(file, 3, kv_type);
    Driver first(*engine, common);
    first.finish();
    std::list<Driver> drivers;
    std::vector<std::vector<float>> expected;
    // They part before, at and after the end of a segment, and are more than one task takes.
    for (const size_t pages : {17, 16, 16, 17, 15, 8, 7, 17, 16, 0}) {
      Tokens tokens(common.data(), common.data() + (pages * native::kPageTokens));
      for (const Token token : random_tokens(20, drivers.size() + 1)) tokens.push_back(token);
      expected.push_back(Driver(*engine, tokens).finish());
      drivers.emplace_back(*engine, tokens).share(first, pages);
    }
    for (const size_t count : {1, 3, 8, 8}) {
      std::vector<Slice> slices;
      for (Driver& driver : drivers) slices.push_back(driver.take(count));
      engine->step(slices);
    }
    for (size_t index = 0; const Driver& driver : drivers)
      EXPECT_TRUE(same_bits(driver.logits(), expected[index++])) << index;
  }
}

TEST(NativeEngine, PagesInQ8AreAboutHalfTheSizeAndGiveNearlyTheSameLogits) {
  for (const size_t head_size : {32, 96, 128}) {
    const TinyFile model({.head_size = head_size});
    const GgufFile file(model.path());
    const Tokens tokens = random_tokens(600, 1);
    for (const native::Kernels* kernels : native::supported_kernels()) {
      const auto f16 = native::make_engine(file, 2, GGML_TYPE_F16, *kernels);
      const auto q8 = native::make_engine(file, 2, GGML_TYPE_Q8_0, *kernels);
      EXPECT_EQ(q8->info().page.bytes * 2 * head_size, f16->info().page.bytes * (head_size + 4));
      EXPECT_LT(largest_difference(Driver(*q8, tokens).finish(), Driver(*f16, tokens).finish()),
                0.25F)
          << kernels->name;
    }
  }
}

TEST(NativeEngine, PagesInI16GiveTheLogitsOfThoseInF16) {
  for (const size_t head_size : {16, 48, 64, 128}) {
    const TinyFile model({.head_size = head_size});
    const GgufFile file(model.path());
    const Tokens tokens = random_tokens(600, 1);
    for (const native::Kernels* kernels : native::supported_kernels()) {
      const auto f16 = native::make_engine(file, 2, GGML_TYPE_F16, *kernels);
      const auto i16 = native::make_engine(file, 2, GGML_TYPE_I16, *kernels);
      EXPECT_LT(largest_difference(Driver(*i16, tokens).finish(), Driver(*f16, tokens).finish()),
                0.02F)
          << kernels->name;
    }
  }
}

using Case = std::tuple<std::string, ggml_type>;
class BesideLibllama : public ::testing::TestWithParam<Case> {};

TEST_P(BesideLibllama, LogitsAgreeOnEveryInstructionSet) {
  const auto& [architecture, type] = GetParam();
  const TinyFile model({.architecture = architecture,
                        .type = type,
                        .hidden_size = ggml_blck_size(type) > 32 ? 256U : 128U,
                        .heads = ggml_blck_size(type) > 32 ? 8U : 4U});
  const GgufFile file(model.path());
  const Tokens tokens = random_tokens(600, 1);
  const std::vector<float> expected = libllama_logits(model.path(), tokens);
  // These logits span about -4 to 4. We round a quantised matrix's input to eight bits. libllama
  // does too, and rounds BF16's. The two add up to 0.3.
  constexpr float kRounded = 0.35F;
  const float tolerance = type == GGML_TYPE_F32 || type == GGML_TYPE_F16 ? 0.02F : kRounded;
  for (const native::Kernels* kernels : native::supported_kernels()) {
    const auto engine = native::make_engine(file, 2, GGML_TYPE_F16, *kernels);
    EXPECT_LT(largest_difference(Driver(*engine, tokens).finish(), expected), tolerance)
        << kernels->name;
  }
}

INSTANTIATE_TEST_SUITE_P(
    NativeEngine, BesideLibllama,
    ::testing::Values(Case{"llama", GGML_TYPE_F32}, Case{"qwen2", GGML_TYPE_F32},
                      Case{"qwen3", GGML_TYPE_F32}, Case{"llama", GGML_TYPE_F16},
                      Case{"qwen2", GGML_TYPE_BF16}, Case{"qwen3", GGML_TYPE_Q8_0},
                      Case{"llama", GGML_TYPE_Q4_0}, Case{"qwen2", GGML_TYPE_Q5_0},
                      Case{"qwen3", GGML_TYPE_Q4_K}, Case{"llama", GGML_TYPE_Q5_K},
                      Case{"qwen2", GGML_TYPE_Q6_K}, Case{"qwen3", GGML_TYPE_Q3_K},
                      Case{"llama", GGML_TYPE_IQ4_XS}, Case{"qwen2", GGML_TYPE_IQ4_NL},
                      Case{"qwen3", GGML_TYPE_IQ3_S}, Case{"llama", GGML_TYPE_IQ3_XXS},
                      Case{"qwen2", GGML_TYPE_MXFP4}, Case{"qwen3", GGML_TYPE_Q2_K}),
    [](const auto& test) {
      return std::get<0>(test.param) + "_" + ggml_type_name(std::get<1>(test.param));
    });

}  // namespace
}  // namespace reprise::testing
