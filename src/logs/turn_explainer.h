#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "insight/recent.h"
#include "insight/record.h"
#include "logs/entry.h"

namespace reprise::logs {

/// Explains the requests of transcripts, which have no prompts, from their counts, pauses and
/// events.
class TurnExplainer {
 public:
  /// Gives `record`, which has its id, time, model and usage, its conversation and its miss.
  /// Requests come in the order of their times.
  void explain(const std::string& key, const Turn& turn, insight::Record& record);

 private:
  struct Earlier {
    std::string id;
    std::string conversation;
    std::string model;
    std::optional<int64_t> time;
    size_t prompt_tokens = 0;
    bool used_cache = false;
    /// Its newest entry in the cache was written for the longer lifetime.
    bool is_long_lived = false;
    std::string tools;
    std::string system;
  };

  static std::optional<Miss> find_miss(const Earlier& earlier, const Turn& turn,
                                       const insight::Record& record);

  insight::Recent<Earlier> by_key_{size_t{1} << 17U};
  insight::Recent<std::string> conversations_{size_t{1} << 16U};  // By thread.
};

/// The provider whose rules hold for a model, by its name alone.
std::string provider_of(const std::string& model);

}  // namespace reprise::logs
