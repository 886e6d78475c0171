#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>

#include "chat/request.h"
#include "insight/cache_facts.h"
#include "insight/history.h"
#include "insight/record.h"

namespace reprise::insight {

/// A request to diagnose.
struct Sighting {
  std::string id;
  /// A request is compared only with requests of the same scope.
  std::string_view scope;
  const Prompt& prompt;
  /// Fields beyond the conversation that break a cache when they change, by their paths.
  Json settings = Json::object();
  /// The model's reply, if it is known.
  std::optional<Message> reply;
  /// No later diagnosis quotes a request whose owner is unlisted.
  Owner owner = Owner::kListed;
};

/// What another server has said of a request.
struct Logged {
  std::optional<size_t> prompt_tokens;
  /// Why that server did not reuse a prefix that it had seen. The miss has no path yet.
  std::optional<Miss> unused;
};

struct Diagnosis {
  /// The id of its conversation's first request.
  std::string conversation;
  /// The id of the request that it continues or shares with, or empty.
  std::string earlier;
  /// Estimates, where the cache has not said.
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;
  std::optional<Miss> miss;
  /// There was an earlier request in its scope.
  bool compared = false;
  /// Of a conversation's first request: its title, and the conversation that it is a subagent of.
  std::string title;
  std::string parent;

  /// Moves all but the estimates into `record`.
  void fill(Record& record) &&;
};

/// Finds the request that each one was meant to continue or share with, and says why it did not.
/// One thread at a time.
class Diagnoser {
 public:
  /// Remembers earlier requests in up to `most_bytes`.
  explicit Diagnoser(size_t most_bytes);

  /// Diagnoses a request that this server has answered.
  Diagnosis diagnose(const Sighting& sighting, CacheFacts facts);

  /// Diagnoses a request in a log, as a cache that keeps all and normalises nothing would see it.
  Diagnosis estimate(const Sighting& sighting, Logged logged);

  /// Compares a request with the one called `earlier_id`, and does not remember it.
  Comparison compare(const Sighting& sighting, TokenSpan prompt, const std::string& earlier_id);

  /// No later diagnosis quotes these requests, but for what a later one has repeated.
  void forget(const std::unordered_set<std::string>& ids) {
    history_.forget([&](const Branch& branch) { return ids.contains(branch.last().id); });
  }
  void forget(const ErasedOwners& owners) {
    history_.forget([&](const Branch& branch) { return owners.contains(branch.owner); });
  }
  /// The owners that `forget` could still erase something of.
  std::vector<Owner> deletable_owners() const;

  /// All that it remembers, but for requests of unlisted owners.
  Json save() const;
  /// Takes that up again, before any diagnosis. Throws Json::exception.
  void restore(const Json& saved);

 private:
  class Case;

  uint64_t secret_;  // So that no client can aim at another's keys.
  History history_;
};

}  // namespace reprise::insight
