#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "base/owner.h"
#include "runtime/draft/guess.h"

namespace reprise::draft {

/// A suffix index over the latest replies, since agents repeat calls and edits from conversation to
/// conversation. A reply is found only from its own namespace.
class History {
 public:
  /// It holds from half of `capacity` tokens to all, in 10 bytes each.
  explicit History(size_t capacity = size_t{1} << 20U) : generation_tokens_(capacity / 2) {}

  /// The reply is what follows the first `prompt_tokens` of `sequence`.
  void add(Prefix sequence, size_t prompt_tokens, Owner owner);
  /// Also refuses those owners' replies that are still being written.
  void erase(std::span<const Owner> owners);
  Proposal propose(Prefix sequence, size_t most) const;

 private:
  struct Reply {
    size_t begin;
    size_t end;
    std::string cache_namespace;
    Owner owner;
  };
  // Places whose last tokens hash alike are chained, the newest first. 0 ends a chain.
  struct Generation {
    Tokens tokens;
    std::vector<Reply> replies;
    std::vector<uint32_t> newest;   // By hash.
    std::vector<uint32_t> earlier;  // By place.
  };

  size_t generation_tokens_;
  std::deque<Generation> generations_;  // At most two, the newer first.
  ErasedOwners erased_;
};

}  // namespace reprise::draft
