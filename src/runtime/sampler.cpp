#include "runtime/sampler.h"

#include <utility>

#include "base/error.h"
#include "base/prompt_image.h"

namespace reprise {

Sampler::Sampler(Sampling settings, TokenSpan prompt, size_t vocabulary,
                 std::shared_ptr<Constraint> constraint)
    : settings_(std::move(settings)),
      draft_settings_{.temperature = settings_.temperature,
                      .top_k = settings_.top_k,
                      .top_p = settings_.top_p,
                      .min_p = settings_.min_p,
                      .seed = settings_.seed,
                      .top_logprobs = 0},
      vocabulary_(vocabulary),
      constraint_(std::move(constraint)) {
  if (settings_.repetition_penalty == 1) return;
  for (const Token token : prompt) {
    if (!is_image_token(token)) count(token, &Uses::in_prompt);
  }
}

void Sampler::prepare() try {
  if (constraint_ && mask_.empty()) mask_ = constraint_->mask(vocabulary_);
} catch (const RequestError&) {
  mask_.clear();
}

Draw Sampler::next(size_t row) {
  if (constraint_ && mask_.empty()) mask_ = constraint_->mask(vocabulary_);
  penalties_.clear();
  for (const auto& [token, uses] : counts_) {
    const float frequency = settings_.frequency_penalty * static_cast<float>(uses.generated);
    penalties_.push_back({token, uses.generated == 0 ? 0 : settings_.presence_penalty + frequency});
  }
  return {.row = row,
          .settings = &settings_,
          .counter = generated_,
          .penalties = penalties_,
          .banned = generated_ < settings_.min_tokens ? settings_.end_tokens : TokenSpan(),
          .mask = mask_,
          .forced = settings_.forced_token ? settings_.forced_token() : std::nullopt};
}

const Sample& Sampler::result_of(const Draw& draw) {
  if (!draw.result) throw Error("the model's output is not a number; is its file damaged?");
  return *draw.result;
}

const Sample& Sampler::accept(const Draw& draw) {
  const Sample& sample = result_of(draw);
  const Token token = sample.chosen.token;
  mask_.clear();
  if (constraint_) constraint_->accept(token);
  if (settings_.repetition_penalty != 1 || settings_.presence_penalty != 0 ||
      settings_.frequency_penalty != 0)
    count(token, &Uses::generated);
  ++generated_;
  return sample;
}

void Sampler::count(Token token, size_t Uses::* where) {
  ++(counts_[token].*where);
  if (!settings_.penalty_window) return;
  window_.push_back(token);
  if (window_.size() <= *settings_.penalty_window) return;
  Uses& oldest = counts_[window_.front()];
  --(oldest.in_prompt > 0 ? oldest.in_prompt : oldest.generated);
  if (oldest.in_prompt + oldest.generated == 0) counts_.erase(window_.front());
  window_.pop_front();
}

}  // namespace reprise
