#include "runtime/sampler.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "base/error.h"
#include "support/property.h"

namespace reprise {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

std::vector<float> logits() {
  return {std::log(0.1F), std::log(0.5F), std::log(0.15F), std::log(0.25F)};
}

Sample next_of(Sampler& sampler, std::vector<float> values) {
  Draw draw = sampler.next(0);
  draw.run(values);
  return sampler.accept(draw);
}

Tokens draw(const Sampling& settings, size_t count, TokenSpan prompt = {}) {
  Sampler sampler(settings, prompt, 4);
  Tokens tokens(count);
  for (Token& token : tokens) token = next_of(sampler, logits()).chosen.token;
  return tokens;
}

void expect_shares(const Sampling& settings, const std::vector<double>& expected) {
  constexpr size_t kDraws = 20'000;
  std::vector<double> shares(4);
  for (const Token token : draw(settings, kDraws))
    shares[static_cast<size_t>(token)] += 1.0 / kDraws;
  EXPECT_THAT(shares, Pointwise(DoubleNear(0.012), expected));
}

TEST(Sampler, DrawsInProportionToTheTemperedProbabilities) {
  expect_shares({}, {0.1, 0.5, 0.15, 0.25});
  expect_shares({.temperature = 0.5}, {0.029, 0.725, 0.065, 0.181});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
}

TEST(Sampler, PenaltiesForgetTokensThatHaveLeftTheirWindow) {
  EXPECT_THAT(draw({.temperature = 0, .repetition_penalty = 10, .penalty_window = 2}, 5, Tokens{1}),
              ElementsAre(3, 2, 1, 3, 2));
  EXPECT_THAT(draw({.temperature = 0, .presence_penalty = 2, .penalty_window = 0}, 2),
              ElementsAre(1, 1));
}

TEST(Sampler, EachCutKeepsTheLikeliestTokens) {
  expect_shares({.top_k = 2}, {0, 0.667, 0, 0.333});
  expect_shares({.top_p = 0.8F}, {0, 0.556, 0.167, 0.278});
  expect_shares({.top_p = 0}, {0, 1, 0, 0});
  expect_shares({.min_p = 0.4F}, {0, 0.667, 0, 0.333});
}

TEST(Sampler, BiasBansAndForcesTokens) {
  expect_shares({.logit_bias = {{1, -100}}}, {0.2, 0, 0.3, 0.5});
  expect_shares({.logit_bias = {{0, 100}}}, {1, 0, 0, 0});
}

TEST(Sampler, OnlyTheRepetitionPenaltyCountsThePrompt) {
  const Tokens prompt = {1};
  EXPECT_THAT(draw({.temperature = 0, .presence_penalty = 1}, 4, prompt), ElementsAre(1, 3, 1, 1));
  EXPECT_THAT(draw({.temperature = 0, .frequency_penalty = 1}, 4, prompt), ElementsAre(1, 3, 1, 2));
  EXPECT_THAT(draw({.temperature = 0, .repetition_penalty = 3}, 2, prompt), ElementsAre(3, 2));
}

TEST(Sampler, ASeedFixesTheDraws) {
  EXPECT_EQ(draw({.seed = 7}, 50), draw({.seed = 7}, 50));
  EXPECT_NE(draw({.seed = 7}, 50), draw({.seed = 8}, 50));
}

TEST(Sampler, LogProbabilitiesAreTheModelsOwn) {
  Sampler sampler({.temperature = 0, .logit_bias = {{0, 50}}, .top_logprobs = 2}, {}, 4);
  const Sample sample = next_of(sampler, logits());
  EXPECT_NEAR(sample.chosen.logprob, std::log(0.1), 1e-6);
  ASSERT_EQ(sample.top.size(), 2U);
  EXPECT_EQ(sample.top[1].token, 3);
  EXPECT_NEAR(sample.top[1].logprob, std::log(0.25), 1e-6);
}

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  for (const float value :
       {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    Sampler sampler({}, {}, 40);
    EXPECT_THROW(next_of(sampler, std::vector(40, value)), Error);
  }
}

TEST(Sampler, TheLikeliestAllowedTokensOfALargeVocabularyAreThoseThatASortFinds) {
  testing::expect_property(40, [] {
    std::mt19937 dice(testing::any_in(0, 1000));
    std::vector<float> values(testing::any_in(1, 3000));
    for (float& value : values) value = static_cast<float>(dice() % 500) / 16;
    std::vector<uint32_t> mask(ceil_div(values.size(), 32));
    for (uint32_t& word : mask) word = dice() % 2 * dice();
    mask[0] |= 1U;
    Tokens sorted(values.size());
    std::iota(sorted.begin(), sorted.end(), 0);
    std::ranges::stable_sort(sorted, std::greater(), [&](size_t token) { return values[token]; });
    double total = 0;
    for (const double value : values) total += std::exp(value);
    const double best = values[static_cast<size_t>(sorted[0])] - std::log(total);

    const Sampling settings{.top_k = 1, .top_logprobs = testing::any_in(1, 30)};
    Draw masked{.settings = &settings, .mask = mask};
    masked.run(values);
    const auto is_allowed = [&](size_t token) {
      return (mask[token / 32] >> (token % 32) & 1U) != 0;
    };
    RC_ASSERT(masked.result->chosen.token == *std::ranges::find_if(sorted, is_allowed));
    RC_ASSERT(std::abs(masked.result->top[0].logprob - best) < 1e-5);
    sorted.resize(std::min(sorted.size(), *settings.top_logprobs));
    RC_ASSERT(std::ranges::equal(masked.result->top, sorted, {}, &ScoredToken::token));
  });
}

TEST(Sampler, ADrawFromTheNucleusOfALargeVocabularyIsTheOneThatASortFinds) {
  testing::expect_property(40, [] {
    std::mt19937 dice(testing::any_in(0, 1000));
    const auto spread = testing::any_of<float>({0, 0.001F, 0.03F});
    std::vector<float> values(testing::any_in(1, 3000));
    for (float& value : values) value = static_cast<float>(dice() % 500) * spread;
    std::vector<size_t> sorted(values.size());
    std::iota(sorted.begin(), sorted.end(), 0);
    std::ranges::stable_sort(sorted, std::greater(), [&](size_t token) { return values[token]; });
    std::vector<double> sums{0};
    for (const size_t token : sorted) sums.push_back(sums.back() + std::exp(double{values[token]}));

    const Sampling settings{.top_p = static_cast<float>(testing::any_in(1, 99)) / 100};
    Draw draw{.settings = &settings, .counter = dice()};
    draw.run(values);
    const double kept = *std::ranges::lower_bound(sums, settings.top_p * sums.back());
    const double point = static_cast<double>(draw.random_bits()) * 0x1p-64 * kept;
    const auto rank = static_cast<size_t>(std::ranges::upper_bound(sums, point) - sums.begin()) - 1;
    RC_ASSERT(static_cast<size_t>(draw.result->chosen.token) == sorted[rank]);
  });
}

}  // namespace
}  // namespace reprise
