#include <gtest/gtest.h>

#include "engine/llama/llama_engine.h"
#include "support/driver.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

TEST(LongRope, TheShortFactorsServeUpToTheOriginalContextAndTheLongOnesBeyond) {
  const TinyFile plain;
  const TinyFile scaled({.original_context = 512});
  const auto open = [](const TinyFile& model, size_t context) {
    return llama::make_engine(GgufFile(model.path()), {.context = context});
  };
  const auto logits = [&](const TinyFile& model, size_t context) -> std::vector<float> {
    return Driver(*open(model, context), random_tokens(100, 1)).finish();
  };
  for (const size_t context : {300, 512})
    EXPECT_LT(largest_difference(logits(scaled, context), logits(plain, context)), 0.01F);
  EXPECT_GT(largest_difference(logits(scaled, 513), logits(plain, 513)), 0.5F);

  EXPECT_EQ(open(scaled, 512)->info().kv_fingerprint, open(scaled, 300)->info().kv_fingerprint);
  EXPECT_NE(open(scaled, 512)->info().kv_fingerprint, open(scaled, 513)->info().kv_fingerprint);
}

}  // namespace
}  // namespace reprise::testing
