// How the cuda engine uses the GPU's memory, and main memory beside it.
#include <gmock/gmock.h>

#include "base/error.h"
#include "engine/cuda/self_test.h"
#include "support/driver.h"
#include "support/gpu.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

TEST(GpuMemory, ExpertsGoToMainMemoryAsFarAsNeededAndGiveTheSameBitsThere) {
  const TinyFile model(
      {.architecture = "qwen3moe", .type = GGML_TYPE_Q8_0, .layers = 4, .experts = 16});
  const GgufFile file(model.path());
  const auto logits = [](Engine& engine) {
    Driver driver(engine, random_tokens(22, 1));
    driver.run(20);
    driver.run(1);
    return driver.finish();
  };
  const auto roomy = make_cuda_engine(file, {.gpu_bytes = size_t{200} << 20U});
  const auto without = make_cuda_engine(file, {.cpu_moe = true});
  const size_t experts = roomy->info().weight_bytes - without->info().weight_bytes;
  const size_t cache = *roomy->info().device_bytes + (experts / 2);
  const auto tight =
      make_cuda_engine(file, {.gpu_bytes = size_t{200} << 20U, .cache_vram_bytes = cache});

  EXPECT_THAT(roomy->info().description, Not(HasSubstr("experts")));
  EXPECT_THAT(tight->info().description, HasSubstr("of experts in main memory"));
  EXPECT_GE(tight->info().device_bytes, cache);
  EXPECT_LT(tight->info().host_bytes, without->info().host_bytes);
  for (Engine* other : {tight.get(), without.get()}) {
    EXPECT_EQ(other->info().kv_fingerprint, roomy->info().kv_fingerprint);
    EXPECT_TRUE(same_bits(logits(*other), logits(*roomy)));
  }
}

TEST(GpuMemory, APlanIsWhatTheEngineThenTakes) {
  const TinyFile model({.architecture = "qwen35moe"});
  const GgufFile file(model.path());
  const EngineOptions options{.gpu_bytes = size_t{100} << 20U, .cpu_moe = true};
  const EngineInfo real = make_cuda_engine(file, options, {})->info();
  const EngineInfo planned = cuda::plan_engine(file, options);
  EXPECT_EQ(planned.device_bytes, real.device_bytes);
  EXPECT_EQ(planned.host_bytes, real.host_bytes);
  EXPECT_EQ(planned.description, real.description);
  EXPECT_LT(real.weight_bytes + real.context_bytes + *real.device_bytes, options.gpu_bytes);
}

TEST(GpuMemory, WhatDoesNotFitIsRefusedAndLeavesTheEngineAsItWas) {
  const TinyFile model;
  const GgufFile file(model.path());
  EXPECT_THAT([&] { make_cuda_engine(file, {.gpu_bytes = 1 << 20}); },
              ThrowsMessage<Error>(HasSubstr("only 1.0 MiB is allowed")));
  const auto engine = make_cuda_engine(file);
  const std::vector<float> before = Driver(*engine, random_tokens(3, 1)).finish();
  EXPECT_THAT([&] { engine->make_pages(size_t{1} << 28U); },
              ThrowsMessage<Error>(HasSubstr("ran out of memory")));
  EXPECT_TRUE(same_bits(Driver(*engine, random_tokens(3, 1)).finish(), before));
}

TEST(GpuPages, AreCopiedAndTrimmedBeforeADownloadThatFollows) {
  // Here a page has more room than its layers need.
  const TinyFile model({.architecture = "gemma4moe"});
  const auto engine = make_cuda_engine(GgufFile(model.path()));
  const size_t size = engine->info().page.bytes;
  const auto store = engine->make_pages(3);
  const std::array pages = {store->page(2), store->page(0), store->page(1)};
  std::vector<std::byte> bytes(3 * size);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(1 + (i % 251));
  store->upload(pages, 0, bytes);
  std::vector<std::byte> part(2 * size);
  store->download(pages, 5, part);
  EXPECT_TRUE(std::ranges::equal(part, std::span(bytes).subspan(5, part.size())));

  store->copy(pages[0], pages[1]);
  store->trim({&pages[1], 1}, 10, false);
  const std::shared_ptr<std::byte> pinned = store->allocate_host(size);
  store->download(pages, size, {pinned.get(), size});
  // The one full layer has one head of 64 dimensions.
  constexpr size_t kRow = 128;
  for (size_t at = 0; at < size; ++at) {
    const bool is_kept = at < 128 * kRow && at / kRow % 64 < 10;
    ASSERT_EQ(pinned.get()[at], is_kept ? bytes[at] : std::byte()) << at;
  }
}

TEST(GpuSelfTest, PassesOnAHybridWithExperts) {
  load_gpu_driver();
  const TinyFile model(
      {.architecture = "qwen35moe", .type = GGML_TYPE_Q8_0, .layers = 6, .context = 100});
  const float distance = cuda::run_self_test(GgufFile(model.path()), {});
  EXPECT_GT(distance, 0);
  EXPECT_LT(distance, 0.1F);
}

}  // namespace
}  // namespace reprise::testing
