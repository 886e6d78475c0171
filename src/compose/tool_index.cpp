#include "compose/tool_index.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "base/text.h"

namespace reprise::compose {
namespace {

// Parts getUser into two words, and Chinese or Japanese into characters. All ASCII but letters and
// digits becomes a space.
std::string spaced(std::string_view text) {
  std::string words;
  unsigned char last = ' ';
  size_t ideograph_bytes = 0;
  for (const unsigned char c : text) {
    const bool opens_ideograph = c >= 0xE3 && c <= 0xE9;
    if (opens_ideograph) ideograph_bytes = 3;
    if (opens_ideograph || (std::isupper(c) != 0 && std::islower(last) != 0)) words += ' ';
    words += c >= 0x80 || std::isalnum(c) != 0 ? static_cast<char>(c) : ' ';
    if (ideograph_bytes == 1) words += ' ';
    if (ideograph_bytes > 0) --ideograph_bytes;
    last = c;
  }
  return words;
}

void gather_schema_words(const Json& schema, std::string& words) {
  for (const auto& [name, property] : member(schema, "properties").items()) words += name + ' ';
  for (const char* key : {"description", "enum"}) {
    for (const Json& value : member(schema, key)) {
      if (value.is_string()) words += value.get<std::string>() + ' ';
    }
  }
  if (!schema.is_structured()) return;
  for (const Json& inner : schema) gather_schema_words(inner, words);
}

// People write these often and descriptions seldom, so BM25 would take them for telling.
bool is_filler(std::string_view word) {
  constexpr std::array<std::string_view, 56> kFillers = {
      "a",     "about", "an",    "and",  "are",    "as",   "at",   "be",   "but",  "by",
      "can",   "could", "do",    "does", "for",    "from", "have", "how",  "i",    "if",
      "in",    "is",    "it",    "its",  "let",    "like", "me",   "my",   "need", "now",
      "of",    "on",    "or",    "our",  "please", "s",    "so",   "that", "the",  "then",
      "there", "this",  "to",    "tool", "us",     "want", "was",  "we",   "what", "which",
      "will",  "with",  "would", "you",  "your",   "t"};
  return std::ranges::count(kFillers, word) > 0;
}

// Of a long text, the words at both ends count: that is where its question stands.
std::string any_word_of(std::string_view text) {
  constexpr size_t kEndBytes = 2000;
  std::string ends(text.substr(0, whole_characters(text.substr(0, kEndBytes))));
  if (text.size() > kEndBytes) {
    const size_t tail = whole_characters(text.substr(0, text.size() - kEndBytes));
    ends.append(" ").append(text.substr(tail));
  }
  const std::string all = lowercase(spaced(ends));
  std::set<std::string> words;
  for (size_t at = 0, end = 0; at < all.size(); at = end + 1) {
    end = std::min(all.find(' ', at), all.size());
    const std::string word = all.substr(at, end - at);
    if (!word.empty() && !is_filler(word)) words.insert('"' + word + '"');
  }
  return fmt::format("{}", fmt::join(words, " OR "));
}

}  // namespace

void ToolIndex::build() {
  database_.emplace("", 0);
  database_->script(
      "CREATE VIRTUAL TABLE tools USING fts5(name, description, parameters, content = '', "
      "tokenize = 'porter unicode61'); BEGIN");
  for (size_t index = 0; index < tools_.size(); ++index) {
    const Tool& tool = tools_[index];
    if (tool.loading != Tool::Loading::kDeferred) continue;
    std::string parameters;
    gather_schema_words(tool.parameters, parameters);
    database_->run("INSERT INTO tools (rowid, name, description, parameters) VALUES (?, ?, ?, ?)",
                   index, spaced(tool.name), spaced(tool.description.value_or("")),
                   spaced(parameters));
  }
  database_->script("COMMIT");
}

std::vector<std::string> ToolIndex::search(std::string_view text, size_t most) {
  const std::string query = any_word_of(text);
  if (query.empty()) return {};
  if (!database_) build();
  Database::Rows rows = database_->query(
      "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 3, 1, 0.5), rowid LIMIT ?",
      query, most);
  return rows.all([&](const Database::Rows& row) { return tools_[row.count(0)].name; });
}

}  // namespace reprise::compose
