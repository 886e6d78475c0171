#include "telemetry/local_telemetry.h"

#include <utility>

namespace reprise {

void Ended::add_round(Ended next) {
  look_ahead = nullptr;
  if (!rounds.empty()) rounds.back().look_ahead = nullptr;
  record.usage.add_round(next.record.usage);
  computed_tokens += next.computed_tokens;
  prefill_ms += next.prefill_ms;
  total_ms = next.total_ms;
  measures += " then " + next.measures;
  ending = next.ending;
  error = next.error;
  rounds.push_back(std::move(next));
}

LocalTelemetry::LocalTelemetry(const std::filesystem::path& cache_folder, TelemetryOptions options,
                               remote::Valkey* valkey)
    : prices_(std::move(options.prices)),
      diagnoser_(size_t{64} << 20U),
      journal_(cache_folder, options.ledger_bytes, valkey) {}

void LocalTelemetry::observe(Ended ended) {
  // A long prompt takes a core for a moment, which its reply needs first.
  constexpr size_t kLong = 8192;
  const std::chrono::milliseconds delay(ended.record.usage.prompt_tokens > kLong ? 5 : 1);
  std::string id = ended.record.id;
  journal_.post(std::move(id), delay, [this, own = std::move(ended)]() mutable { process(own); });
}

void LocalTelemetry::process(Ended& ended) {
  insight::Record& record = ended.record;
  record.conversation = record.id;
  if (ended.facts) {
    insight::Diagnosis diagnosis = diagnose(ended);
    record.conversation = std::move(diagnosis.conversation);
    record.earlier = std::move(diagnosis.earlier);
    record.miss = std::move(diagnosis.miss);
  }
  // The next request goes on from the last of them.
  for (Ended& round : ended.rounds) {
    if (round.facts) diagnose(round);
  }
  if (!may_quote(record.owner)) remove_excerpts(record);
  record.costs =
      prices_.costs(record.model, record.usage, record.miss ? record.miss->lost_tokens : 0);
  estimate_time_saved(ended);
  journal_.enter(ended.tenant, {record, ended.tiers, ended.total_ms, ended.ending}, ended.measures,
                 ended.error);
}

bool LocalTelemetry::may_quote(Owner owner) {
  const std::scoped_lock lock(diagnoser_mutex_);
  return is_listed(owner) && !erased_.contains(owner);
}

insight::Diagnosis LocalTelemetry::diagnose(Ended& ended) {
  insight::CacheFacts facts = std::move(*ended.facts);
  facts.tokens.reserve(facts.tokens.size() + ended.sampled.size());
  facts.tokens.insert(facts.tokens.end(), ended.sampled.begin(), ended.sampled.end());
  if (ended.reply && ended.look_ahead) ended.look_ahead(*ended.reply, facts.tokens);
  std::optional<Prompt> lasting;
  if (ended.tokenize) {
    std::get<Conversation>(lasting.emplace(ended.request->prompts.front())).drop_volatile_suffix();
    facts.lasting_tokens = common_prefix(facts.prompt(), ended.tokenize(*lasting));
  }
  const insight::Sighting sighting{
      ended.record.id, ended.cache_namespace,  lasting ? *lasting : ended.request->prompts.front(),
      Json::object(),  std::move(ended.reply), ended.record.owner};
  const std::scoped_lock lock(diagnoser_mutex_);
  insight::Diagnosis diagnosis = diagnoser_.diagnose(sighting, std::move(facts));
  if (erased_.contains(sighting.owner)) diagnoser_.forget(erased_);
  return diagnosis;
}

// A short prefill is slow for its tokens, so only longer ones count.
void LocalTelemetry::estimate_time_saved(Ended& ended) {
  constexpr size_t kLeastTokens = 256;
  constexpr double kFading = 0.98;
  if (ended.computed_tokens >= kLeastTokens) {
    prefill_ms_ = (kFading * prefill_ms_) + ended.prefill_ms;
    prefill_tokens_ = (kFading * prefill_tokens_) + static_cast<double>(ended.computed_tokens);
  }
  if (prefill_tokens_ > 0)
    ended.record.saved_ms =
        static_cast<double>(ended.record.usage.cached_tokens) * prefill_ms_ / prefill_tokens_;
}

void LocalTelemetry::forget(std::span<const Owner> owners) {
  const std::scoped_lock lock(diagnoser_mutex_);
  erased_.add(owners);
  diagnoser_.forget(erased_);
}

Comparison LocalTelemetry::compare(const std::string& cache_namespace, const Prompt& prompt,
                                   TokenSpan tokens, const std::string& earlier_id) {
  journal_.catch_up();
  const std::scoped_lock lock(diagnoser_mutex_);
  return diagnoser_.compare({"", cache_namespace, prompt}, tokens, earlier_id);
}

}  // namespace reprise
