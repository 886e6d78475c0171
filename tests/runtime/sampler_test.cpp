#include "runtime/sampler.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "base/error.h"

namespace reprise {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

std::vector<float> logits() {
  return {std::log(0.1F), std::log(0.5F), std::log(0.15F), std::log(0.25F)};
}

Tokens draw(const Sampling& settings, size_t count, TokenSpan prompt = {}) {
  Sampler sampler(settings, prompt);
  Tokens tokens(count);
  for (Token& token : tokens) {
    std::vector<float> values = logits();
    token = sampler.next(values).chosen.token;
  }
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
  std::vector<float> values = logits();
  const Sample sample =
      Sampler({.temperature = 0, .logit_bias = {{0, 50}}, .top_logprobs = 2}, {}).next(values);
  EXPECT_NEAR(sample.chosen.logprob, std::log(0.1), 1e-6);
  ASSERT_EQ(sample.top.size(), 2U);
  EXPECT_EQ(sample.top[1].token, 3);
  EXPECT_NEAR(sample.top[1].logprob, std::log(0.25), 1e-6);
}

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  std::vector<float> values(40, std::numeric_limits<float>::quiet_NaN());
  EXPECT_THROW(Sampler({}, {}).next(values), Error);
}

}  // namespace
}  // namespace reprise
