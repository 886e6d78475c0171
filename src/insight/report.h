#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "insight/record.h"

namespace reprise::insight {

/// Puts the costliest causes of misses first: in money if all are priced, and else in tokens.
void rank_causes(Json::array_t& causes, bool all_priced);

/// The sums of any number of records, and their misses ranked by cost, in bounded memory.
class Report {
 public:
  /// `source` says where its request stands in the log.
  void add(const Record& record, const std::string& source);

  size_t requests() const { return all_.requests; }
  double hit_ratio() const;

  Json json() const;
  std::string text(const std::vector<std::string>& more_notes) const;
  /// What the figures leave out or guess.
  std::vector<std::string> notes() const;

 private:
  struct Tally {
    void add(const Record& record);
    Json cost(double Costs::* part) const { return priced > 0 ? Json(costs.*part) : Json(); }

    size_t requests = 0;
    size_t priced = 0;
    size_t prompt_tokens = 0;
    size_t cached_tokens = 0;
    size_t written_tokens = 0;
    size_t output_tokens = 0;
    size_t lost_tokens = 0;
    Costs costs;
  };
  struct Cause {
    Tally tally;
    /// The costliest miss of this cause.
    Miss example;
    std::string example_id;
    std::string example_source;
  };

  /// `tokens` as a share of the prompts of which the cached part is known.
  double share(size_t tokens) const;

  Tally all_;
  /// The requests of which the cached part is unknown.
  Tally unreported_;
  size_t failed_ = 0;
  bool has_comparison_ = false;
  bool estimated_ = false;
  std::map<std::pair<Reason, std::string>, Cause> causes_;
};

}  // namespace reprise::insight
