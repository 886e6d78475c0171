#include "cli/log_explainer.h"

#include <fmt/format.h>

#include <utility>

namespace reprise {

LogExplainer::LogExplainer(insight::Prices prices, std::string model, const std::string& provider)
    : model_(std::move(model)), prompts_(std::move(prices), size_t{192} << 20U) {
  if (!provider.empty()) repricing_.emplace(provider, prompts_.prices());
}

insight::Record LogExplainer::explain(std::string id, logs::Entry entry) {
  const bool is_batch = entry.batch != logs::Entry::Batch::kNone;
  const bool is_unserved =
      !entry.reported && (entry.outcome == "failed" || entry.outcome == "cancelled");
  insight::Record record{.id = std::move(id),
                         .time = entry.time,
                         .model = entry.model,
                         .client = entry.client,
                         .outcome = entry.outcome};
  record.conversation = record.id;
  record = entry.body.is_null() || is_unserved ? from_counts(entry, std::move(record))
                                               : from_prompt(std::move(entry), std::move(record));
  // Both providers ask half the price for a batch.
  if (auto& costs = record.costs; costs && is_batch)
    costs = {costs->paid / 2, costs->saved / 2, costs->lost / 2};
  return record;
}

insight::Record LogExplainer::from_prompt(logs::Entry entry, insight::Record record) {
  CompletedRequest completed{record.id, entry.api, model_.empty() ? entry.model : model_,
                             std::move(entry.body), std::move(entry.reported)};
  completed.provider = likely_provider(entry.api, completed.model);
  completed.started_ms = entry.time;
  completed.answered_ms = entry.time.value_or(0);
  if (repricing_) repricing_->take(completed);
  record = prompts_.explain(std::move(completed), std::move(record));
  record.estimated |= repricing_.has_value();
  return record;
}

insight::Record LogExplainer::from_counts(const logs::Entry& entry, insight::Record record) {
  using Counts = insight::Record::Counts;
  if (entry.reported) {
    record.usage = entry.reported->usage;
    record.counts = entry.reported->has_cached ? Counts::kAll : Counts::kNoCache;
  } else if (entry.outcome != "failed") {
    record.counts = Counts::kNone;
  }
  if (entry.turn) turns_.explain(entry.key, *entry.turn, record);
  has_transcript_ |= entry.turn.has_value();
  uncompared_ += !entry.turn && entry.reported ? 1 : 0;
  if (!model_.empty()) record.model = model_;
  record.costs = prompts_.prices().costs(record.model, record.usage,
                                         record.miss ? record.miss->lost_tokens : 0);
  return record;
}

std::vector<std::string> LogExplainer::notes() const {
  std::vector<std::string> notes;
  if (has_transcript_) {
    notes.emplace_back(
        "A transcript has each reply's usage, and not its whole prompt. So a loss is the shorter "
        "of two prompts, less what was read; a cause comes from the counts, pauses and events; and "
        "the text that changed cannot be known.");
  }
  if (uncompared_ > 0) {
    notes.push_back(fmt::format(
        "{} of the requests could be counted and not compared, as the log lacks their whole "
        "prompts. Have the tool that wrote it keep them.",
        uncompared_));
  }
  if (repricing_ && (has_transcript_ || uncompared_ > 0))
    notes.emplace_back("--provider prices only the requests whose prompts are in the log.");
  return notes;
}

}  // namespace reprise
