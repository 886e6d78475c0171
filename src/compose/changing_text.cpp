#include "compose/changing_text.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "chat/volatile_text.h"

namespace reprise::compose {
namespace {

using Names = std::initializer_list<std::string_view>;

bool is_among(std::string_view word, Names names) {
  return std::ranges::count(names, word) > 0;
}

// A statement is a label, made of a few known words, and then a value. Any other word before the
// value, as in "the current policy dates from", makes it a statement about something else.
class Sentence {
 public:
  explicit Sentence(std::string_view text) : text_(text) {
    const auto belongs = [&](size_t at) {
      const auto c = static_cast<unsigned char>(text[at]);
      return std::isalnum(c) != 0 || (c >= 0xC3 && c != 0xE2 && c < 0xEF);
    };
    // A label may give its value's format in brackets.
    const size_t format_end = text.find("):");
    const size_t format = format_end == std::string_view::npos ? format_end : text.find('(');
    for (size_t at = 0; at < text.size(); ++at) {
      if (!belongs(at) || (at > format && at < format_end)) continue;
      const bool is_hump = at > 0 && std::isupper(static_cast<unsigned char>(text[at])) != 0 &&
                           std::islower(static_cast<unsigned char>(text[at - 1])) != 0;
      if (at == 0 || !belongs(at - 1) || is_hump) words_.push_back({at});
      words_.back().text += lowercase(text.substr(at, 1));
    }
  }

  bool gives_time(bool at_edge) const {
    const auto value =
        std::ranges::find_if(words_, [&](const Word& word) { return !is_time_word(word.text); });
    if (value == words_.end() || !is_time_at(text_, value->at)) return false;
    const std::span label(words_.begin(), value);
    const bool is_all = std::all_of(value, words_.end(), [&](const Word& word) {
      return is_time_word(word.text) || is_time_at(text_, word.at) || is_zone(word) ||
             std::isdigit(static_cast<unsigned char>(word.text[0])) != 0;
    });
    const bool says_now = has(label, {"current", "currently", "today", "todays", "now"}) ||
                          (has(label, {"it"}) && is_all);
    // "Today: 9:00 - 17:00" gives opening hours.
    if (label.size() == 1 && label.front().text == "today" && !has_date(*value) &&
        text_.find(':', value->at) != std::string_view::npos)
      return false;
    if (says_now) return is_all || introduces(label, *value);
    // A bare date may be a memo's, unless it opens or ends the prompt.
    const bool is_bare = !has(label, {"time", "timestamp", "datetime"});
    if (!is_all || !(label.empty() || introduces(label, *value) || text_.starts_with('<')))
      return false;
    return is_bare ? at_edge && has_date(*value)
                   : has_date(*value) || at_edge || has(label, {"local", "server", "system"});
  }

  bool gives_run_id() const {
    const Names runs = {"run",         "request",      "req",     "session", "trace",
                        "correlation", "conversation", "message", "msg",     "invocation",
                        "execution",   "turn",         "span",    "nonce",   "thread"};
    auto value = std::ranges::find_if(words_, [&](const Word& word) {
      return !is_among(word.text, runs) &&
             !is_among(word.text,
                       {"the", "this", "your", "current", "id", "uuid", "identifier", "is", "x"});
    });
    if (value == words_.end()) return false;
    // The value may start like a label, as req-12 does.
    while (value != words_.begin() && is_among(text_.substr(value->at - 1, 1), {"-", "_"})) --value;
    const std::span label(words_.begin(), value);
    const std::string_view rest = trim_end(text_.substr(value->at));
    if (!has(label, runs) || rest.find_first_of(" (") != std::string_view::npos) return false;
    return has(label, {"id", "uuid", "identifier", "nonce"})
               ? introduces(label, *value) || is_identifier_at(text_, value->at)
               : is_identifier_at(rest, 0);
  }

 private:
  struct Word {
    size_t at;
    std::string text;
  };

  static bool is_time_word(std::string_view word) {
    return is_among(word,
                    {"the",   "current", "currently", "today",    "todays",   "s",    "now",
                     "right", "it",      "is",        "are",      "date",     "time", "day",
                     "and",   "of",      "at",        "on",       "in",       "week", "year",
                     "local", "utc",     "gmt",       "system",   "server",   "user", "your",
                     "iso",   "unix",    "timestamp", "datetime", "timezone", "note", "that"});
  }

  static bool has(std::span<const Word> words, Names names) {
    return std::ranges::any_of(words, [&](const Word& word) { return is_among(word.text, names); });
  }

  bool introduces(std::span<const Word> label, const Word& value) const {
    return has(label, {"is", "are"}) || text_.find_first_of(":=") < value.at;
  }

  // More than the time of day.
  bool has_date(const Word& value) const {
    return std::ranges::any_of(words_, [&](const Word& word) {
      return word.at >= value.at && word.text.size() >= 4 && is_time_at(text_, word.at);
    });
  }

  // As in CET, Europe/Berlin or (Pacific Time).
  bool is_zone(const Word& word) const {
    const std::string_view given = text_.substr(word.at, word.text.size());
    const size_t open = text_.rfind('(', word.at);
    const size_t start = text_.rfind(' ', word.at) + 1;
    return (given.size() <= 4 && (given.ends_with('T') || given == "Z")) ||
           (open != std::string_view::npos && text_.find(')', open) > word.at) ||
           text_.substr(start, text_.find(' ', start) - start).find('/') != std::string_view::npos;
  }

  std::string_view text_;
  std::vector<Word> words_;
};

// Where the next sentence of a line starts.
size_t sentence_end(std::string_view line, size_t from) {
  for (size_t at = from + 2; at + 1 < line.size(); ++at) {
    if (line[at] != ' ') continue;
    const bool is_stop = line[at - 1] == '.' &&
                         std::isupper(static_cast<uint8_t>(line[at + 1])) != 0 &&
                         !line.substr(0, at).ends_with(".m.");
    if (is_stop || line[at - 1] == '|' || line[at - 1] == '!' || line[at - 1] == ';') return at + 1;
  }
  return line.size();
}

// Whether what follows this line is shown, or tested, rather than stated.
bool leads_into_example(std::string_view line) {
  return contains_any(' ' + lowercase(line),
                      {"example", "e.g.", " like", "format ", "format:", " use this", " respond",
                       " reply", " output", " return", " condition", " if ", " when"});
}

// Follows the lines of a text.
class Examples {
 public:
  explicit Examples(std::string_view text)
      : has_transcript_(lowercase(text).find("\nassistant:") != std::string::npos) {}

  bool include(std::string_view line) {
    line = trim_start(line);
    if (line.starts_with("```") || line.starts_with("~~~")) {
      is_fenced_ = !is_fenced_;
      const std::string_view language = trim(line.substr(3));
      is_data_ = is_fenced_ && (language == "json" || language == "yaml") && !follows_example_;
    }
    if (line.starts_with("<example")) is_tagged_ = true;
    const bool within = (is_fenced_ && !(is_data_ && can_leave_data(line))) || is_tagged_ ||
                        is_listed_ || is_spoken(line);
    if (line.find("</example") != std::string_view::npos) is_tagged_ = false;
    if (!line.empty()) follows_example_ = leads_into_example(line);
    is_listed_ = !line.empty() && (is_listed_ || (follows_example_ && line.ends_with(':')));
    return within;
  }

 private:
  // The last member of an object would leave a comma, and an item's first one its list.
  static bool can_leave_data(std::string_view line) {
    return line.starts_with('"') ? line.ends_with(',') : !line.starts_with('-');
  }

  bool is_spoken(std::string_view line) const {
    return has_transcript_ &&
           is_among(lowercase(line.substr(0, line.find(':'))), {"user", "human", "assistant"});
  }

  bool has_transcript_;
  bool is_fenced_ = false;
  bool is_data_ = false;  // Clients put their metadata in such a block.
  bool is_tagged_ = false;
  bool is_listed_ = false;  // In the paragraph after a line that leads into one.
  bool follows_example_ = false;
};

// A label that has several values is a field of some records, such as a log's.
void drop_repeated(std::string_view text, std::vector<Statement>& found) {
  const auto whole = [&](const Statement& one) {
    return trim(text.substr(one.begin, one.end - one.begin));
  };
  const auto label = [&](const Statement& one) {
    return whole(one).substr(0, whole(one).find_first_of(":=0123456789"));
  };
  std::map<std::string_view, std::set<std::string_view>> values;
  for (const Statement& one : found) values[label(one)].insert(whole(one));
  std::erase_if(found, [&](const Statement& one) { return values[label(one)].size() > 1; });
}

}  // namespace

std::vector<Statement> find_changing(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::vector<Statement> found;
  Examples examples(text);
  size_t edge = text.size() - trim_start(text).size();
  const size_t last = trim_end(text).size();
  std::string_view above;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    end = std::min(text.find('\n', start), text.size() - 1) + 1;
    const std::string_view line = trim_end(text.substr(start, end - start));
    const std::string_view heading = std::exchange(above, line);
    if (examples.include(line)) continue;
    if (heading.starts_with('#') && heading.size() + line.size() < kLongest &&
        heading.find_first_of(":0123456789") == std::string_view::npos && is_time_at(line, 0) &&
        Sentence(std::string(heading).append(": ").append(line)).gives_time(false)) {
      found.push_back({static_cast<size_t>(heading.data() - text.data()), end, true});
      continue;
    }
    for (size_t from = 0, to = 0; from < line.size(); from = to) {
      to = sentence_end(line, from);
      if (to - from > kLongest) continue;
      const Sentence sentence(line.substr(from, to - from));
      const bool is_time = sentence.gives_time(start + from <= edge || start + to == last);
      if (!is_time && !sentence.gives_run_id()) continue;
      if (start + from <= edge) edge = to == line.size() ? end : start + to;
      const bool is_line = from == 0 && to == line.size();
      found.push_back({start + from, is_line ? end : start + to, is_time});
      above = {};
    }
  }
  drop_repeated(text, found);
  return found;
}

std::vector<Moved> take_changing(Message& message) {
  const std::string text = message.content;
  const std::vector<Statement> statements = find_changing(text);
  if (statements.empty()) return {};
  const auto source_at = [&](size_t at) {
    const auto next = std::ranges::upper_bound(message.sources, at, {}, &Source::offset);
    return next == message.sources.begin() ? Source{0, message.path} : *std::prev(next);
  };

  std::vector<Moved> moved;
  std::vector<Source> sources = message.sources;
  std::vector<size_t> gone_by;  // The bytes gone by the end of each statement.
  Source last;
  size_t done = 0;
  message.content.clear();
  for (const Statement& statement : statements) {
    message.content += text.substr(done, statement.begin - done);
    done = statement.end;
    gone_by.push_back(done - message.content.size());
    const Source start = source_at(statement.begin);
    moved.push_back({start.path, statement.begin - start.offset,
                     text.substr(statement.begin, statement.end - statement.begin)});
    Source rest = source_at(done);
    if (last.path == rest.path) rest = last;
    last = {done, rest.path,
            rest.skipped +
                count_characters(std::string_view(text).substr(rest.offset, done - rest.offset))};
    sources.push_back(last);
  }
  message.content += text.substr(done);

  const auto shift = [&](size_t& offset) {
    const auto next = std::ranges::upper_bound(statements, offset, {}, &Statement::end);
    const auto before = static_cast<size_t>(next - statements.begin());
    if (next != statements.end()) offset = std::min(offset, next->begin);
    offset -= before > 0 ? gone_by[before - 1] : 0;
  };
  std::ranges::stable_sort(sources, {}, &Source::offset);
  for (Source& source : sources) shift(source.offset);
  for (CacheMarker& marker : message.markers) shift(marker.offset);
  message.sources = std::move(sources);
  return moved;
}

}  // namespace reprise::compose
