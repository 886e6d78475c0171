#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/sqlite.h"
#include "chat/conversation.h"

namespace reprise::compose {

/// Gives a vector for each text, of any length.
using Embed = std::function<std::vector<std::vector<float>>(std::vector<std::string> texts)>;

/// Finds deferred tools by their names, descriptions and parameters: with BM25, and by meaning too
/// if it can `embed`.
class ToolIndex {
 public:
  /// The tools must outlive the index. They are indexed at the first search.
  explicit ToolIndex(std::span<const Tool> tools, Embed embed = nullptr)
      : tools_(tools), embed_(std::move(embed)) {}

  /// The names of up to `most` tools, the best first. Each shares a word with the text, or
  /// is related to it.
  std::vector<std::string> search(std::string_view text, size_t most);

 private:
  void build();
  void add_meaning(const std::string& text, std::vector<double>& scores);
  std::string unmatched_words(std::string_view text);

  std::span<const Tool> tools_;
  Embed embed_;
  std::optional<Database> database_;
  // Of the deferred tools, in the order of the database's rows.
  std::vector<const Tool*> deferred_;
  std::vector<std::vector<float>> embeddings_;
};

}  // namespace reprise::compose
