#include "engine/draw.h"

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>
#include <vector>

namespace reprise {
namespace {

// These are the vectors that every CPU of its family has, so a seed's draws are the same on all.
namespace simd = hwy::HWY_NAMESPACE;
constexpr simd::FixedTag<float, 4> kQuad;

constexpr float kImpossible = -std::numeric_limits<float>::infinity();

struct Candidate {
  Token token;
  float weight;
};

// A total order, so that ties fall the same way with any sorting routine.
bool likelier(const Candidate& a, const Candidate& b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

float largest(std::span<const float> logits) {
  // Independent lanes, which the compiler turns into vector code.
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> peaks{};
  peaks.fill(std::numeric_limits<float>::lowest());
  for (; logits.size() >= kLanes; logits = logits.subspan(kLanes)) {
    for (size_t i = 0; i < kLanes; ++i) peaks[i] = logits[i] > peaks[i] ? logits[i] : peaks[i];
  }
  for (const float logit : logits) peaks[0] = std::max(peaks[0], logit);
  return std::ranges::max(peaks);
}

void keep_likeliest(std::vector<Candidate>& candidates, size_t count) {
  count = std::min(count, candidates.size());
  std::ranges::partial_sort(candidates, candidates.begin() + static_cast<ptrdiff_t>(count),
                            likelier);
  candidates.resize(count);
}

// The tokens with a logit of `floor` or more, in their order. If `most` is not zero, only so many
// of the likeliest, in descending order.
std::vector<Candidate> at_least(std::span<const float> logits, float floor, size_t most) {
  constexpr size_t kRun = 16;
  std::vector<Candidate> candidates;
  for (size_t first = 0; first < logits.size(); first += kRun) {
    const std::span run = logits.subspan(first, std::min(kRun, logits.size() - first));
    if (run.size() == kRun) {
      auto reaches = simd::MaskFalse(kQuad);
      for (size_t i = 0; i < kRun; i += 4)
        reaches = simd::Or(reaches, simd::Ge(simd::LoadU(kQuad, &run[i]), simd::Set(kQuad, floor)));
      if (simd::AllFalse(kQuad, reaches)) continue;
    }
    for (size_t i = 0; i < run.size(); ++i) {
      if (run[i] >= floor) candidates.push_back({static_cast<Token>(first + i), run[i]});
    }
    if (most == 0 || candidates.size() < kRun || (candidates.size() - kRun) / 4 < most) continue;
    keep_likeliest(candidates, most);
    floor = candidates.back().weight;
  }
  if (most > 0) keep_likeliest(candidates, most);
  return candidates;
}

// Calls `body(index, exp((value(index) - peak) / temperature))` for each index below `count`.
void for_each_weight(size_t count, float peak, float temperature, const auto& value,
                     const auto& body) {
  for (size_t first = 0; first < count; first += 4) {
    std::array<float, 4> quad{};
    for (size_t i = 0; i < 4; ++i) quad[i] = value(std::min(first + i, count - 1));
    const auto exponents =
        simd::Div(simd::Sub(simd::LoadU(kQuad, quad.data()), simd::Set(kQuad, peak)),
                  simd::Set(kQuad, temperature));
    simd::StoreU(simd::Exp(kQuad, exponents), kQuad, quad.data());
    for (size_t i = 0; i < 4 && first + i < count; ++i) body(first + i, quad[i]);
  }
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// The candidate at which the sum of the weights passes `target`, or else the last.
Candidate in_order(const std::vector<Candidate>& candidates, double target) {
  for (const Candidate& candidate : candidates) {
    target -= candidate.weight;
    if (target < 0) return candidate;
  }
  return candidates.back();
}

// The same, going down from the likeliest. Weights are summed in buckets by their leading bits, so
// that only one bucket is sorted.
Candidate by_likelihood(const std::vector<Candidate>& candidates, double target) {
  constexpr uint32_t kBuckets = 4096;
  const auto bucket_of = [](const Candidate& candidate) {
    const auto bits = std::bit_cast<uint32_t>(std::min(candidate.weight, 1.0F));
    return std::min((std::bit_cast<uint32_t>(1.0F) - bits) >> 16U, kBuckets - 1);
  };
  std::array<double, kBuckets> sums{};
  uint32_t last = 0;
  for (const Candidate& candidate : candidates) {
    sums[bucket_of(candidate)] += candidate.weight;
    last = std::max(last, bucket_of(candidate));
  }
  uint32_t bucket = 0;
  for (; bucket < last && target >= sums[bucket]; ++bucket) target -= sums[bucket];
  std::vector<Candidate> near;
  std::ranges::copy_if(candidates, std::back_inserter(near),
                       [&](const Candidate& candidate) { return bucket_of(candidate) == bucket; });
  std::ranges::sort(near, likelier);
  return in_order(near, target);
}

// Keeps the fewest candidates that hold `share` of the weight.
void keep_nucleus(std::vector<Candidate>& candidates, double share) {
  const Candidate last =
      by_likelihood(candidates, std::nextafter(share * total_weight(candidates), 0));
  std::erase_if(candidates, [&](const Candidate& candidate) { return likelier(last, candidate); });
}

float log_sum_exp(std::span<const float> logits) {
  const float peak = largest(logits);
  std::array<double, 4> sums{};
  for_each_weight(
      logits.size(), peak, 1, [&](size_t i) { return logits[i]; },
      [&](size_t i, float weight) { sums[i % 4] += weight; });
  return peak + static_cast<float>(std::log(sums[0] + sums[1] + sums[2] + sums[3]));
}

void adjust(const Draw& draw, std::span<float> logits) {
  for (const auto& [token, bias] : draw.settings->logit_bias)
    logits[static_cast<size_t>(token)] += bias;
  const float repetition = draw.settings->repetition_penalty;
  for (const auto& [token, subtracted] : draw.penalties) {
    float& logit = logits[static_cast<size_t>(token)];
    logit = (logit > 0 ? logit / repetition : logit * repetition) - subtracted;
  }
  for (const Token token : draw.banned) logits[static_cast<size_t>(token)] = kImpossible;
  for (size_t word = 0; word < draw.mask.size(); ++word) {
    const std::span own =
        logits.subspan(32 * word, std::min<size_t>(32, logits.size() - (32 * word)));
    if (draw.mask[word] == 0) {
      std::ranges::fill(own, kImpossible);
      continue;
    }
    for (uint32_t unset = ~draw.mask[word]; unset != 0; unset &= unset - 1) {
      const auto bit = static_cast<size_t>(std::countr_zero(unset));
      if (bit < own.size()) own[bit] = kImpossible;
    }
  }
}

std::optional<Token> choose(const Draw& draw, std::span<const float> logits) {
  const Sampling& settings = *draw.settings;
  const float peak = largest(logits);
  const float temperature = settings.temperature;
  std::vector<Candidate> candidates =
      at_least(logits, peak - (kNegligibleLogit * temperature), settings.top_k);
  if (candidates.empty() || std::isinf(peak)) return std::nullopt;
  if (temperature == 0) return candidates.front().token;

  for_each_weight(
      candidates.size(), peak, temperature, [&](size_t i) { return candidates[i].weight; },
      [&](size_t i, float weight) { candidates[i].weight = weight; });
  if (settings.top_p < 1) keep_nucleus(candidates, settings.top_p);
  if (settings.min_p > 0)
    std::erase_if(candidates, [&](const Candidate& c) { return c.weight < settings.min_p; });

  const double point =
      static_cast<double>(draw.random_bits() >> 11U) * 0x1p-53 * total_weight(candidates);
  return (settings.top_p < 1 ? by_likelihood : in_order)(candidates, point).token;
}

}  // namespace

// It is SplitMix64, which can start at any place of its stream.
uint64_t Draw::random_bits() const {
  const auto mix = [](uint64_t bits) {
    bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31U);
  };
  return mix(mix(settings->seed) + ((counter + 1) * 0x9E3779B97F4A7C15U));
}

void Draw::run(std::span<float> logits) {
  std::vector<float> original;
  if (settings->top_logprobs) original.assign(logits.begin(), logits.end());
  adjust(*this, logits);
  const bool is_forced = forced && std::isfinite(logits[static_cast<size_t>(*forced)]);
  const std::optional<Token> token = is_forced ? forced : choose(*this, logits);
  if (!token) return;
  Sample& sample = result.emplace(Sample{.chosen = {*token}});
  if (!settings->top_logprobs) return;

  const float normalizer = log_sum_exp(original);
  sample.chosen.logprob = original[static_cast<size_t>(*token)] - normalizer;
  if (settings->top_logprobs == 0U) return;
  for (const auto& [other, logit] :
       at_least(original, std::numeric_limits<float>::lowest(), *settings->top_logprobs))
    sample.top.push_back({other, logit - normalizer});
}

}  // namespace reprise
