#include "logs/json_records.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "logs/log_file.h"

namespace reprise::logs {
namespace {

// An object with one of these members is a wrapper, and its records are there.
constexpr std::array<std::string_view, 10> kLists = {
    "entries", "data",          "requests",   "observations",   "batches",
    "spans",   "resourceSpans", "scopeSpans", "resource_spans", "scope_spans"};
// Unless one of these has come first.
constexpr std::array<std::string_view, 6> kRecordKeys = {"body",  "path",    "messages",
                                                         "model", "request", "type"};
constexpr int kEnd = -1;

class Splitter {
 public:
  Splitter(const TextSource& source, const std::function<void(const Line&)>& take)
      : source_(source), take_(take) {}

  void run() {
    for (int next = peek(); next != kEnd; next = peek()) {
      // A byte order mark, and what is left of an array that had a broken record.
      if (std::string_view("\xEF\xBB\xBF,]").find(static_cast<char>(next)) !=
          std::string_view::npos) {
        ++at_;
        continue;
      }
      const size_t first_line = line_;
      if (next != '{' && next != '[') {
        take_({first_line, "", "it is no JSON object"});
        skip_line();
        continue;
      }
      try {
        has_record_ = false;
        const bool is_array = next == '[';
        is_array ? array(0) : object(0);
        if (is_array && !has_record_) take_({first_line, "", "it is a list with no object in it"});
      } catch (const Broken&) {
        recover(first_line);
      }
    }
  }

 private:
  struct Broken : std::exception {};
  // Where the record that is being read has started.
  struct Start {
    size_t at;
    size_t line;
    bool is_too_long = false;
  };

  // Drops the text that is done with, and reads more.
  bool fill() {
    if (start_ && at_ - start_->at > kMaxRecordBytes) start_->is_too_long = true;
    if (start_ && start_->is_too_long) start_->at = at_;
    const size_t done = start_ ? start_->at : at_;
    text_.erase(0, done);
    at_ -= done;
    if (start_) start_->at = 0;
    while (at_ == text_.size() && !has_ended_) has_ended_ = !source_(text_);
    return at_ < text_.size();
  }

  int current() {
    return at_ < text_.size() || fill() ? static_cast<unsigned char>(text_[at_]) : kEnd;
  }

  // The next byte that is no space.
  int peek() {
    for (opens_line_ = false;; ++at_) {
      const int next = current();
      if (next != ' ' && next != '\t' && next != '\r' && next != '\n') return next;
      opens_line_ = next == '\n';
      line_ += opens_line_ ? 1 : 0;
    }
  }

  // Moves to the first of these bytes, and returns it.
  int skip_to(const char* stops) {
    while (current() != kEnd) {
      at_ += std::strcspn(&text_[at_], stops);
      if (at_ < text_.size() && text_[at_] != '\0') return text_[at_];
      if (at_ < text_.size()) ++at_;
    }
    return kEnd;
  }

  void skip_line() {
    if (skip_to("\n") == kEnd) return;
    ++at_;
    ++line_;
  }

  void skip_string() {
    for (++at_;; ++at_) {
      const int stop = skip_to("\"\\\n");
      if (stop == kEnd || stop == '\n') throw Broken();
      ++at_;
      if (stop == '"') return;
      if (current() == kEnd || current() == '\n') throw Broken();
    }
  }

  // Returns its start, which is enough to tell a key that matters.
  std::string key() {
    constexpr size_t kLongest = 16;
    std::string name;
    bool is_escaped = false;
    for (++at_; is_escaped || current() != '"'; ++at_) {
      if (current() == kEnd || current() == '\n') throw Broken();
      is_escaped = !is_escaped && current() == '\\';
      if (name.size() < kLongest) name += text_[at_];
    }
    ++at_;
    return name;
  }

  // Only the nesting is checked here. The record's parser finds other mistakes.
  void skip_value() {
    size_t depth = 0;
    int last = ':';
    do {
      const int next = peek();
      const bool opens = next == '{' || next == '[';
      const bool closes = next == '}' || next == ']';
      const bool is_next_line = opens && opens_line_ && last != '[' && last != ',' && last != ':';
      if (next == kEnd || is_next_line || (closes && depth == 0)) throw Broken();
      if (next == '"') {
        skip_string();
      } else if (opens || closes || next == ',' || next == ':') {
        ++at_;
      } else {
        skip_to(" \t\r\n,:\"{}[]");
      }
      depth = depth + (opens ? 1 : 0) - (closes ? 1 : 0);
      // The limit also bounds how often a text is read again after broken records.
      if (depth > kMaxJsonDepth && opens_line_) throw Broken();
      last = next;
    } while (depth > 0);
  }

  // Moves to the next item of an array or object, or past the byte that closes that.
  bool has_item(int close) {
    int next = peek();
    if (next == ',') {
      ++at_;
      next = peek();
    }
    at_ += next == close ? 1 : 0;
    return next != close;
  }

  void array(size_t depth) {
    if (depth > kMaxJsonDepth) throw Broken();
    for (++at_; has_item(']');) current() == '{' ? object(depth + 1) : skip_value();
  }

  void object(size_t depth) {
    if (depth > kMaxJsonDepth) throw Broken();
    start_ = {at_, line_};
    bool is_record = false;
    for (++at_; has_item('}');) {
      if (current() != '"') throw Broken();
      const std::string name = key();
      if (peek() != ':') throw Broken();
      ++at_;
      const int next = peek();
      is_record |= start_ && std::ranges::count(kRecordKeys, name) > 0;
      if (!is_record && next == '[' && std::ranges::count(kLists, name) > 0) {
        start_.reset();
        array(depth + 1);
      } else if (!is_record && next == '{' && name == "log") {
        object(depth + 1);
      } else {
        skip_value();
      }
    }
    if (!start_) return;
    const Start start = *std::exchange(start_, std::nullopt);
    has_record_ = true;
    if (start.is_too_long || at_ - start.at > kMaxRecordBytes)
      return take_({start.line, "", too_long()});
    take_({start.line, std::string_view(text_).substr(start.at, at_ - start.at)});
  }

  // A line that was cut off has swallowed those after it, so they are read again.
  void recover(size_t first_line) {
    const std::optional<Start> start = std::exchange(start_, std::nullopt);
    const size_t number = start ? start->line : first_line;
    take_({number, "",
           number == line_
               ? "it is cut off, or is not valid JSON"
               : fmt::format("it is cut off, or is not valid JSON, by line {}", line_)});
    if (start && !start->is_too_long) {
      at_ = start->at;
      line_ = start->line;
    } else if (opens_line_ && (current() == '{' || current() == '[') && line_ > first_line) {
      return;
    }
    do {
      skip_line();
    } while (current() != '{' && current() != '[' && current() != kEnd);
  }

  const TextSource& source_;
  const std::function<void(const Line&)>& take_;
  std::string text_;
  size_t at_ = 0;
  size_t line_ = 1;
  std::optional<Start> start_;
  bool opens_line_ = false;  // Of the byte that `peek` has last returned.
  bool has_record_ = false;
  bool has_ended_ = false;
};

}  // namespace

void read_json_records(const TextSource& source, const std::function<void(const Line&)>& take) {
  Splitter(source, take).run();
}

}  // namespace reprise::logs
