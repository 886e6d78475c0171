#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace reprise::bench {

/// Prompts as paths through a tree of blocks, in the order in which they arrive.
struct Trace {
  using Block = int32_t;
  static constexpr Block kRoot = 0;

  struct Prompt {
    Block last = kRoot;
    /// Its last block is not full.
    bool partial = false;
  };

  /// A prompt's blocks, from the first.
  std::vector<Block> blocks_of(const Prompt& prompt) const;

  /// Of each block.
  std::vector<Block> parents{kRoot};
  std::vector<Prompt> prompts;
};

/// Reads JSON Lines, plain or gzipped. A line is a request with `hash_ids`, or a conversation with
/// `requests`. Conversations have no common clock, so `at_once` of them run, and as one ends the
/// next begins. Throws Error, naming the line.
Trace read_trace(const std::string& file, size_t at_once);

}  // namespace reprise::bench
