// Files of labelled pairs of questions.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace reprise::bench {

struct Pair {
  std::string stored;
  std::string asked;
  /// Whether they mean the same. Without a label they do, and unlike those of any other pair.
  std::optional<bool> label;
};

/// Reads a JSON array or JSON Lines of `origin` and `similar`, or tab-separated columns that are
/// named `sentence1`, `sentence2` and `label`. Either may be gzipped, and JSON may have those
/// names too. Throws Error.
std::vector<Pair> read_pairs(const std::string& file);

}  // namespace reprise::bench
