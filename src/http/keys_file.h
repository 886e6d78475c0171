// The file of `--keys-file`: on each line a tenant's name, and then its keys.
#pragma once

#include <string>
#include <vector>

namespace reprise {

struct KeyEntry {
  std::string tenant;
  std::string key;
  /// The file and line, for a message.
  std::string where;
};

/// Throws Error if the file is blank, or if a line could mean something else than it seems to. A
/// message names the line, and shows none of it.
std::vector<KeyEntry> read_keys_file(const std::string& path);

}  // namespace reprise
