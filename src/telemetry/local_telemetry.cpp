#include "telemetry/local_telemetry.h"

#include <utility>

namespace reprise {

Tokens PromptTrace::tokens() const {
  Tokens all;
  all.reserve(prompt.size() + computed_reply.size());
  for (const Tokens* part : {&prompt, &computed_reply})
    all.insert(all.end(), part->begin(), part->end());
  return all;
}

std::chrono::milliseconds PromptTrace::delay() const {
  constexpr size_t kLongPrompt = 8192;
  return std::chrono::milliseconds(prompt.size() > kLongPrompt ? 5 : 1);
}

LocalTelemetry::LocalTelemetry(Telemetry& telemetry, std::optional<HistoryFile> history)
    : telemetry_(telemetry) {
  if (telemetry.uses_disk()) history_ = std::move(history);
  if (history_) history_->restore(diagnoser_);
}

LocalTelemetry::~LocalTelemetry() {
  telemetry_.post("history", [this] { save_history(false); });
  telemetry_.catch_up();
}

void LocalTelemetry::save_history(bool only_if_due) {
  if (!history_ || (only_if_due && !history_->is_due())) return;
  std::unique_lock lock(diagnoser_mutex_);
  const Json saved = diagnoser_.save();
  lock.unlock();
  history_->write(saved);
}

void LocalTelemetry::report(RequestStats stats,
                            std::vector<std::shared_ptr<const PromptTrace>> rounds) {
  const auto delay =
      rounds.empty() || !rounds.back() ? std::chrono::milliseconds(1) : rounds.back()->delay();
  std::string id = stats.record.id;
  telemetry_.report(std::move(id), delay,
                    [this, stats = std::move(stats), rounds = std::move(rounds)]() mutable {
                      insight::Record& record = stats.record;
                      record.conversation = record.id;
                      for (size_t round = 0; round < rounds.size(); ++round) {
                        if (!rounds[round]) continue;
                        // The record explains the first round, and the next request goes on from
                        // the last.
                        insight::Diagnosis diagnosis = diagnose(record, *rounds[round]);
                        if (round > 0) continue;
                        std::move(diagnosis).fill(record);
                        // A salt keeps the users of one key apart.
                        if (!rounds[0]->request->cache_salt.empty()) record.title.clear();
                      }
                      if (!may_quote(record.owner)) remove_excerpts(record);
                      record.costs = telemetry_.prices().costs(
                          record.model, record.usage, record.miss ? record.miss->lost_tokens : 0);
                      estimate_time_saved(stats);
                      save_history(true);
                      return std::move(stats);
                    });
}

bool LocalTelemetry::may_quote(Owner owner) {
  const std::scoped_lock lock(diagnoser_mutex_);
  return is_listed(owner) && !erased_.contains(owner);
}

insight::Diagnosis LocalTelemetry::diagnose(const insight::Record& record,
                                            const PromptTrace& trace) {
  insight::CacheFacts facts = trace.facts;
  facts.tokens = trace.tokens();
  std::optional<Prompt> lasting;
  if (trace.tokenize) {
    std::get<Conversation>(lasting.emplace(trace.request->prompts.front())).drop_volatile_suffix();
    facts.lasting_tokens = common_prefix(facts.prompt(), trace.tokenize(*lasting));
  }
  const insight::Sighting sighting{
      record.id,      trace.cache_namespace, lasting ? *lasting : trace.request->prompts.front(),
      Json::object(), trace.reply,           record.owner};
  const std::scoped_lock lock(diagnoser_mutex_);
  insight::Diagnosis diagnosis = diagnoser_.diagnose(sighting, std::move(facts));
  if (erased_.contains(sighting.owner)) diagnoser_.forget(erased_);
  return diagnosis;
}

// A short prefill is slow for its tokens, so only longer ones count.
void LocalTelemetry::estimate_time_saved(RequestStats& stats) {
  constexpr size_t kLeastTokens = 256;
  constexpr double kFading = 0.98;
  if (stats.engine.computed_tokens >= kLeastTokens) {
    prefill_ms_ = (kFading * prefill_ms_) + stats.engine.prefill_ms;
    prefill_tokens_ =
        (kFading * prefill_tokens_) + static_cast<double>(stats.engine.computed_tokens);
  }
  if (prefill_tokens_ > 0)
    stats.record.saved_ms =
        static_cast<double>(stats.record.usage.cached_tokens) * prefill_ms_ / prefill_tokens_;
}

void LocalTelemetry::forget(std::span<const Owner> owners) {
  const std::scoped_lock lock(diagnoser_mutex_);
  erased_.add(owners);
  diagnoser_.forget(erased_);
}

std::vector<Owner> LocalTelemetry::deletable_owners() {
  const std::scoped_lock lock(diagnoser_mutex_);
  return diagnoser_.deletable_owners();
}

Comparison LocalTelemetry::compare(const std::string& cache_namespace, const Prompt& prompt,
                                   TokenSpan tokens, const std::string& earlier_id) {
  telemetry_.catch_up();
  const std::scoped_lock lock(diagnoser_mutex_);
  return diagnoser_.compare({"", cache_namespace, prompt}, tokens, earlier_id);
}

}  // namespace reprise
