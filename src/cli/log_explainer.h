#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cli/repricing.h"
#include "gateway/miss_explainer.h"
#include "logs/turn_explainer.h"

namespace reprise {

/// Makes a record of each entry of a log, from what the log has: the prompt, a transcript's events,
/// or only counts.
class LogExplainer {
 public:
  /// `model` stands for each request's own, and `provider`'s rules for their usage, unless empty.
  LogExplainer(insight::Prices prices, std::string model, const std::string& provider);

  /// Throws Error if the entry's prompt cannot be read.
  insight::Record explain(std::string id, logs::Entry entry);

  /// None unless a provider was given.
  const std::optional<Repricing>& repricing() const { return repricing_; }
  /// What could not be known of the entries so far.
  std::vector<std::string> notes() const;

 private:
  insight::Record from_prompt(logs::Entry entry, insight::Record record);
  insight::Record from_counts(const logs::Entry& entry, insight::Record record);

  std::string model_;
  MissExplainer prompts_;
  logs::TurnExplainer turns_;
  std::optional<Repricing> repricing_;
  bool has_transcript_ = false;
  size_t uncompared_ = 0;
};

}  // namespace reprise
