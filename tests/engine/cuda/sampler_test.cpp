#include "engine/cuda/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <list>
#include <random>

#include "support/gpu.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

// A draw with all that it points to.
struct OwnedDraw {
  OwnedDraw(size_t vocabulary, std::mt19937& random) : logits(vocabulary) {
    const auto any_token = [&] { return static_cast<Token>(random() % vocabulary); };
    const float deviation = any_of<float>({0.1F, 3, 10});
    const bool has_ties = any_in(0, 2) == 0;
    for (float& logit : logits) {
      logit = std::normal_distribution<float>(0, deviation)(random);
      if (has_ties) logit = std::round(logit);
    }
    settings = {.temperature = any_of<float>({0, 0.3F, 1, 5}),
                .top_k = any_of<size_t>({0, 0, 1, 20, 1'000'000}),
                .top_p = any_of<float>({1, 1, 0.9371F, 0}),
                .min_p = any_of<float>({0, 0, 0.05F, 1}),
                .repetition_penalty = any_of<float>({1, 1.3F}),
                .seed = random(),
                .top_logprobs = any_of<std::optional<size_t>>({{}, {}, 0, 5, 1'000'000})};
    for (size_t count = any_in(0, 3); count > 0; --count)
      settings.logit_bias.emplace_back(any_token(), 4);
    for (size_t token = any_in(0, 7); token < vocabulary; token += 1 + (random() % 300))
      penalties.push_back({static_cast<Token>(token), 0.5F});
    for (size_t count = any_in(0, 2); count > 0; --count) banned.push_back(any_token());
    if (any_in(0, 2) == 0) mask.resize(ceil_div(vocabulary, 32));
    for (uint32_t& word : mask) word = random() % 3 == 0 ? 0 : random();
    draw = {0, &settings, random(), penalties, banned, mask};
    if (any_in(0, 5) == 0) draw.forced = any_token();
  }

  std::vector<float> logits;
  Sampling settings;
  std::vector<Penalty> penalties;
  Tokens banned;
  std::vector<uint32_t> mask;
  Draw draw;
};

void run_on_gpu(std::span<const std::vector<float>> rows, std::span<Draw> draws) {
  load_gpu_driver();
  cuda::Arena arena(&cuda::Device::get());
  const size_t stride = cuda::round_up(rows[0].size(), 16);
  const cuda::Rows logits{arena.take<float>(rows.size() * stride), static_cast<int64_t>(stride)};
  for (size_t row = 0; row < rows.size(); ++row) {
    cuda::Device::get().copy(
        {logits[static_cast<int>(row)], rows[row].data(), rows[row].size() * sizeof(float)});
    draws[row].row = row;
  }
  cuda::Sampler(arena, rows[0].size(), 32).run(logits, draws);
}

// The two round their weights differently, so one draw in some thousands would differ.
TEST(GpuSampling, DrawsWhatTheCpuDraws) {
  expect_property(12, [] {
    std::mt19937 random(any_in(0, 1'000'000));
    const auto vocabulary = any_of<size_t>({3, 260, 1501});
    std::list<OwnedDraw> owned;
    std::vector<std::vector<float>> rows;
    std::vector<Draw> draws;
    for (size_t count = any_of<size_t>({1, 20}); count > 0; --count) {
      draws.push_back(owned.emplace_back(vocabulary, random).draw);
      rows.push_back(owned.back().logits);
    }
    run_on_gpu(rows, draws);
    for (size_t row = 0; OwnedDraw& each : owned) {
      each.draw.run(each.logits);
      const std::optional<Sample>& actual = draws[row++].result;
      RC_ASSERT(actual.has_value() == each.draw.result.has_value());
      if (!actual) continue;
      const auto agrees = [](const ScoredToken& a, const ScoredToken& b) {
        return a.token == b.token && std::abs(a.logprob - b.logprob) < 1e-4F;
      };
      RC_ASSERT(actual->chosen.token == each.draw.result->chosen.token);
      RC_ASSERT(agrees(actual->chosen, each.draw.result->chosen));
      RC_ASSERT(std::ranges::equal(actual->top, each.draw.result->top, agrees));
    }
  });
}

TEST(GpuSampling, GivesNoTokenForLogitsThatAreNotNumbers) {
  const Sampling settings{.top_p = 0.5F, .top_logprobs = 3};
  std::vector<Draw> draws(3, Draw{.settings = &settings});
  run_on_gpu(std::array{std::vector<float>(50, NAN), std::vector<float>(50, INFINITY),
                        std::vector<float>(50, -INFINITY)},
             draws);
  for (const Draw& draw : draws) EXPECT_FALSE(draw.result);
}

}  // namespace
}  // namespace reprise::testing
