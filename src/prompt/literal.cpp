#include "prompt/literal.h"

#include <cctype>
#include <string>

#include "base/error.h"
#include "base/text.h"

namespace reprise {
namespace {

// Spells a literal as JSON, and leaves it to the JSON parser to judge the result.
class Respelling {
 public:
  Respelling(std::string_view text, std::string_view quote) : rest_(text), quote_(quote) {}

  bool run() {
    do {
      rest_ = trim_start(rest_);
      if (rest_.empty() || !step()) return false;
    } while (!closers_.empty());
    return true;
  }

  std::string_view rest() const { return rest_; }
  const std::string& json() const { return json_; }

 private:
  bool step() {
    if (!quote_.empty() && rest_.starts_with(quote_)) return add_raw_string();
    const char next = rest_.front();
    if (next == '"' || next == '\'') return add_string();
    if (kPunctuation.find(next) == std::string_view::npos) return add_word();
    rest_.remove_prefix(1);
    if (next == '{' || next == '[' || next == '(') {
      // Within other brackets, round ones hold a tuple.
      const bool is_object = next == '{' || (next == '(' && closers_.empty());
      json_ += is_object ? '{' : '[';
      closers_ += is_object ? '}' : ']';
    } else if (next == '}' || next == ']' || next == ')') {
      if (closers_.empty()) return false;
      if (json_.ends_with(',')) json_.pop_back();
      json_ += next == ')' ? closers_.back() : next;
      closers_.pop_back();
    } else {
      json_ += next == '=' ? ':' : next;
    }
    return true;
  }

  bool add_raw_string() {
    rest_.remove_prefix(quote_.size());
    const size_t end = rest_.find(quote_);
    if (end == std::string_view::npos) return false;
    json_ += dump_json(rest_.substr(0, end));
    rest_.remove_prefix(end + quote_.size());
    return true;
  }

  bool add_string() {
    const std::string triple(3, rest_.front());
    const std::string quote = rest_.starts_with(triple) ? triple : triple.substr(2);
    json_ += '"';
    for (rest_.remove_prefix(quote.size()); !rest_.starts_with(quote); rest_.remove_prefix(1)) {
      if (rest_.size() < 2) return false;
      if (rest_[0] == '\\' &&
          std::string_view(R"("'\/bfnrtux)").find(rest_[1]) != std::string_view::npos) {
        rest_.remove_prefix(1);
        if (rest_[0] != '\'') json_ += '\\';
        json_ += rest_[0] == 'x' ? "u00" : rest_.substr(0, 1);
      } else if (rest_[0] == '\\' || rest_[0] == '"' || static_cast<uint8_t>(rest_[0]) < ' ') {
        json_ += fmt::format("\\u{:04x}", static_cast<uint8_t>(rest_[0]));
      } else {
        json_ += rest_[0];
      }
    }
    rest_.remove_prefix(quote.size());
    json_ += '"';
    return true;
  }

  bool add_word() {
    const std::string_view word = trim_end(rest_.substr(0, rest_.find_first_of(kPunctuation)));
    rest_ = trim_start(rest_.substr(word.size()));
    if (rest_.starts_with(':') || rest_.starts_with('=')) {
      json_ += dump_json(word);
    } else {
      json_ += word == "None" ? "null" : lowercase(word);
    }
    return true;
  }

  static constexpr std::string_view kPunctuation = "{}[](),:=";

  std::string_view rest_;
  std::string_view quote_;
  std::string json_;
  std::string closers_;
};

std::optional<Json> take_value(std::string_view& text, std::string_view quote, bool as_written) {
  Respelling respelling(text, quote);
  if (!respelling.run()) return std::nullopt;
  const std::string_view written = text.substr(0, text.size() - respelling.rest().size());
  try {
    Json value = parse_json(as_written ? written : respelling.json());
    text = respelling.rest();
    return value;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Json> take_literal(std::string_view& text, std::string_view quote) {
  return take_value(text, quote, false);
}

std::optional<Json> take_json(std::string_view& text) {
  return take_value(text, {}, true);
}

}  // namespace reprise
