#include "runtime/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"

namespace reprise {
namespace {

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

std::vector<Candidate> at_least(std::span<const float> logits, float floor) {
  std::vector<Candidate> candidates;
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] >= floor) candidates.push_back({static_cast<Token>(token), logits[token]});
  }
  if (candidates.empty()) throw Error("the model's output is not a number; is its file damaged?");
  return candidates;
}

void keep_likeliest(std::vector<Candidate>& candidates, size_t count) {
  count = std::min(count, candidates.size());
  std::ranges::partial_sort(candidates, candidates.begin() + static_cast<ptrdiff_t>(count),
                            likelier);
  candidates.resize(count);
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// Keeps the fewest candidates that hold `share` of the weight.
void keep_nucleus(std::vector<Candidate>& candidates, double share) {
  const double total = total_weight(candidates);
  // Those this light cannot add up to the share that is cut, so they need no sorting.
  const double light = std::min((1 - share) * total / static_cast<double>(candidates.size()), 1.0);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < light; });
  std::ranges::sort(candidates, likelier);
  size_t kept = 1;
  for (double sum = candidates[0].weight; sum < share * total && kept < candidates.size(); ++kept) {
    sum += candidates[kept].weight;
  }
  candidates.resize(kept);
}

float log_sum_exp(std::span<const float> logits) {
  const float peak = largest(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - peak);
  return peak + static_cast<float>(std::log(sum));
}

}  // namespace

Sampler::Sampler(Sampling settings, TokenSpan prompt, std::shared_ptr<Constraint> constraint)
    : settings_(std::move(settings)), constraint_(std::move(constraint)), random_(settings_.seed) {
  if (settings_.repetition_penalty == 1) return;
  for (const Token token : prompt) count(token, &Uses::in_prompt);
}

Sample Sampler::next(std::span<float> logits) {
  Sample sample;
  std::vector<float> original;
  if (settings_.top_logprobs) original.assign(logits.begin(), logits.end());
  adjust(logits);
  if (constraint_) constraint_->mask(logits);
  const std::optional<Token> forced =
      settings_.forced_token ? settings_.forced_token() : std::nullopt;
  const bool is_forced = forced && std::isfinite(logits[static_cast<size_t>(*forced)]);
  sample.chosen.token = is_forced ? *forced : draw(logits);
  if (constraint_) constraint_->accept(sample.chosen.token);
  count(sample.chosen.token, &Uses::generated);
  ++generated_;

  if (settings_.top_logprobs) {
    const float normalizer = log_sum_exp(original);
    sample.chosen.logprob = original[static_cast<size_t>(sample.chosen.token)] - normalizer;
    std::vector<Candidate> top = at_least(original, std::numeric_limits<float>::lowest());
    keep_likeliest(top, *settings_.top_logprobs);
    for (const auto& [token, logit] : top) sample.top.push_back({token, logit - normalizer});
  }
  return sample;
}

void Sampler::count(Token token, size_t Uses::* where) {
  ++(seen_[token].*where);
  if (!settings_.penalty_window) return;
  window_.push_back(token);
  if (window_.size() <= *settings_.penalty_window) return;
  Uses& oldest = seen_[window_.front()];
  --(oldest.in_prompt > 0 ? oldest.in_prompt : oldest.generated);
  if (oldest.in_prompt + oldest.generated == 0) seen_.erase(window_.front());
  window_.pop_front();
}

void Sampler::adjust(std::span<float> logits) const {
  for (const auto& [token, bias] : settings_.logit_bias) logits[static_cast<size_t>(token)] += bias;
  const float repetition = settings_.repetition_penalty;
  for (const auto& [token, uses] : seen_) {
    float& logit = logits[static_cast<size_t>(token)];
    logit = logit > 0 ? logit / repetition : logit * repetition;
    if (uses.generated == 0) continue;
    logit -= settings_.presence_penalty +
             (settings_.frequency_penalty * static_cast<float>(uses.generated));
  }
  if (generated_ >= settings_.min_tokens) return;
  for (const Token token : settings_.end_tokens)
    logits[static_cast<size_t>(token)] = -std::numeric_limits<float>::infinity();
}

Token Sampler::draw(std::span<const float> logits) {
  // A token e^-20 times as likely as the best is left out. Most of a vocabulary usually is.
  constexpr float kNegligible = 20;
  const float peak = largest(logits);
  const float temperature = settings_.temperature;
  std::vector<Candidate> candidates = at_least(logits, peak - (kNegligible * temperature));
  if (temperature == 0) return candidates.front().token;

  if (settings_.top_k > 0) keep_likeliest(candidates, settings_.top_k);
  for (Candidate& candidate : candidates) {
    candidate.weight = std::exp((candidate.weight - peak) / temperature);
  }
  if (settings_.top_p < 1) keep_nucleus(candidates, settings_.top_p);
  std::erase_if(candidates, [&](const Candidate& c) { return c.weight < settings_.min_p; });

  // The standard's distributions differ between libraries, and its generators do not.
  double point = static_cast<double>(random_() >> 11U) * 0x1p-53 * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    point -= candidate.weight;
    if (point < 0) return candidate.token;
  }
  return candidates.back().token;
}

}  // namespace reprise
