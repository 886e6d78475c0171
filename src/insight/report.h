#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>

#include "insight/record.h"

namespace reprise::insight {

/// Puts the costliest causes of misses first: in money if all are priced, and else in tokens.
void rank_causes(Json::array_t& causes, bool all_priced);

/// The sums of any number of records, and their misses ranked by cost, in bounded memory.
class Report {
 public:
  void add(const Record& record);

  size_t requests() const { return all_.requests; }
  double hit_ratio() const;

  Json json() const;
  std::string text() const;

 private:
  struct Tally {
    void add(const Record& record);
    Json cost(double Costs::* part) const { return priced > 0 ? Json(costs.*part) : Json(); }

    size_t requests = 0;
    size_t priced = 0;
    size_t prompt_tokens = 0;
    size_t cached_tokens = 0;
    size_t lost_tokens = 0;
    Costs costs;
  };
  struct Cause {
    Tally tally;
    /// The costliest miss of this cause.
    Miss example;
    std::string example_id;
  };

  Tally all_;
  bool estimated_ = false;
  std::map<std::pair<Reason, std::string>, Cause> causes_;
};

}  // namespace reprise::insight
