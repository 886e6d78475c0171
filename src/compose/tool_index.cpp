#include "compose/tool_index.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <iterator>
#include <numeric>
#include <set>
#include <sstream>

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
std::string ends_of(std::string_view text, size_t end_bytes) {
  if (text.size() <= 2 * end_bytes) return std::string(text);
  return fmt::format("{} {}", text.substr(0, whole_characters(text.substr(0, end_bytes))),
                     text.substr(whole_characters(text.substr(0, text.size() - end_bytes))));
}

std::vector<std::string> words_in(std::string_view text) {
  std::istringstream words(lowercase(spaced(text)));
  return {std::istream_iterator<std::string>(words), {}};
}

std::string any_word_of(std::string_view text) {
  std::set<std::string> words;
  for (const std::string& word : words_in(text)) {
    if (!is_filler(word)) words.insert('"' + word + '"');
  }
  return fmt::format("{}", fmt::join(words, " OR "));
}

std::vector<double> cosines(const std::vector<float>& query,
                            std::span<const std::vector<float>> others) {
  const auto dot = [](const std::vector<float>& a, const std::vector<float>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const double own = dot(query, query);
  std::vector<double> all;
  for (const std::vector<float>& other : others)
    all.push_back(dot(query, other) / std::sqrt((own * dot(other, other)) + 1e-30));
  return all;
}

// Models differ in how far their cosines spread, so those count in standard deviations.
void add_standardized(std::span<const double> values, std::vector<double>& scores) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::reduce(values.begin(), values.end()) / count;
  double variance = 1e-12;
  for (const double value : values) variance += (value - mean) * (value - mean) / count;
  for (size_t row = 0; row < values.size(); ++row)
    scores[row] += (values[row] - mean) / std::sqrt(variance);
}

constexpr double kUnrelated = -1e9;

}  // namespace

void ToolIndex::build() {
  database_.emplace("", 0);
  database_->script(
      "CREATE VIRTUAL TABLE tools USING fts5(name, description, parameters, content = '', "
      "tokenize = 'porter unicode61'); BEGIN");
  std::vector<std::string> texts;
  for (const Tool& tool : tools_) {
    if (tool.loading != Tool::Loading::kDeferred) continue;
    std::string parameters;
    gather_schema_words(tool.parameters, parameters);
    const std::string description = tool.description.value_or("");
    database_->run("INSERT INTO tools (rowid, name, description, parameters) VALUES (?, ?, ?, ?)",
                   deferred_.size(), spaced(tool.name), spaced(description), spaced(parameters));
    deferred_.push_back(&tool);
    if (embed_) texts.push_back(fmt::format("{}: {}", spaced(tool.name), description));
  }
  database_->script("COMMIT");
  if (embed_) embeddings_ = embed_(std::move(texts));
}

std::vector<std::string> ToolIndex::search(std::string_view text, size_t most) {
  const std::string query = any_word_of(ends_of(text, 2000));
  if (query.empty()) return {};
  if (!database_) build();
  std::vector<double> scores(deferred_.size());
  for (Database::Rows rows = database_->query(
           "SELECT rowid, -bm25(tools, 3, 1, 0.5) FROM tools WHERE tools MATCH ?", query);
       rows.next();)
    scores[rows.count(0)] = rows.real(1);
  if (embed_ && !scores.empty()) {
    add_meaning(ends_of(text, 400), scores);
  } else {
    std::ranges::replace(scores, 0, kUnrelated);
  }

  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t row) { return scores[row]; });
  std::vector<std::string> names;
  for (const size_t row : order) {
    if (names.size() < most && scores[row] > kUnrelated) names.push_back(deferred_[row]->name);
  }
  return names;
}

// Among tools that act on the same thing, that thing decides an embedding, and "shelve invoice 7"
// is as near to deleting as to archiving. So the words that BM25 cannot use are embedded alone too.
void ToolIndex::add_meaning(const std::string& text, std::vector<double>& scores) {
  constexpr double kBestMatchWeight = 4;
  constexpr double kLeastCosine = 0.1;
  const std::vector<double> matches = scores;
  const double best = std::ranges::max(matches);
  for (double& score : scores) score = best > 0 ? kBestMatchWeight * score / best : 0;
  const std::vector<std::vector<float>> queries = embed_({text, unmatched_words(text)});
  const std::vector<double> whole = cosines(queries[0], embeddings_);
  add_standardized(whole, scores);
  add_standardized(cosines(queries[1], embeddings_), scores);
  for (size_t row = 0; row < scores.size(); ++row) {
    if (matches[row] == 0 && whole[row] < kLeastCosine) scores[row] = kUnrelated;
  }
}

std::string ToolIndex::unmatched_words(std::string_view text) {
  std::vector<std::string> words = words_in(text);
  std::erase_if(words, [&](const std::string& word) {
    return word.find_first_not_of("0123456789") == std::string::npos ||
           (!is_filler(word) &&
            database_->query("SELECT 1 FROM tools WHERE tools MATCH ? LIMIT 1", '"' + word + '"')
                .next());
  });
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace reprise::compose
