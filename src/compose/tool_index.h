#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/sqlite.h"
#include "chat/conversation.h"

namespace reprise::compose {

/// Finds deferred tools by their names, descriptions and parameters, with BM25.
class ToolIndex {
 public:
  /// The tools must outlive the index. They are indexed at the first search.
  explicit ToolIndex(std::span<const Tool> tools) : tools_(tools) {}

  /// The names of up to `most` tools, the best first. Each shares a word with the text.
  std::vector<std::string> search(std::string_view text, size_t most);

 private:
  void build();

  std::span<const Tool> tools_;
  std::optional<Database> database_;
};

}  // namespace reprise::compose
