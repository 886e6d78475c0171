#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/owner.h"
#include "base/tokens.h"
#include "insight/outline.h"

namespace reprise::insight {

/// The last request of one branch of a conversation, which stands for those before it too.
struct Branch {
  struct Step {
    std::string id;
    /// How many pieces the request has, without its reply.
    size_t pieces = 0;
    size_t prompt_tokens = 0;
  };

  const Step& last() const { return steps.back(); }
  Outline request() const { return Outline(slots).first(last().pieces); }

  /// Branches are numbered in the order of adding.
  size_t number = 0;
  uint64_t scope = 0;
  /// Requests with another root share no prefix.
  uint64_t root = 0;
  std::string conversation;
  Owner owner = Owner::kListed;
  /// The newest few requests of the branch.
  std::vector<Step> steps;
  /// The last request's pieces, then its reply's.
  std::vector<Slot> slots;
  /// Values by their paths.
  Json settings;
  /// What the last request has left in the cache, where that is known.
  Tokens tokens;
  int64_t ended_ms = 0;
  /// How long its markers last, or 0.
  int64_t marked_seconds = 0;
  /// Where its requests have missed, and how many in a row.
  std::string missed_at;
  size_t misses = 0;
};

/// Recent requests, within a budget, and indexed by what they contain.
class History {
 public:
  explicit History(size_t most_bytes) : most_bytes_(most_bytes) {}

  PiecePool& pool() { return pool_; }

  struct Relatives {
    /// The longest branch whose request the outline starts with, if any.
    const Branch* continued = nullptr;
    /// That branch, and a few others with the longest prefix or the most text in common.
    std::vector<const Branch*> all;
  };

  /// The pointers that these return are valid until the next `add`.
  Relatives relatives(uint64_t scope, uint64_t root, Outline outline) const;
  const Branch* with_step(uint64_t scope, const std::string& id) const;

  /// Adds a branch in place of those that it continues.
  void add(Branch branch);
  void forget(const std::function<bool(const Branch&)>& is_deleted);

  /// The newest branch of the scope for which `test` holds, among the last few of all.
  const Branch* find_recent(uint64_t scope, const std::function<bool(const Branch&)>& test) const;
  /// The oldest comes first.
  void for_each(const std::function<void(const Branch&)>& visit) const;

 private:
  struct Entry {
    Branch branch;
    std::vector<uint64_t> keys;

    size_t bytes() const;
  };
  using Entries = std::list<Entry>;

  const Branch* find(uint64_t scope, uint64_t key) const;
  void remove(Entries::iterator entry);

  size_t most_bytes_;
  size_t bytes_ = 0;
  size_t added_ = 0;
  PiecePool pool_;
  Entries entries_;                                        // The oldest first.
  std::unordered_map<uint64_t, Entries::iterator> index_;  // Each key's newest entry.
};

}  // namespace reprise::insight
