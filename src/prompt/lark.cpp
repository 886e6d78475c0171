#include "prompt/lark.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace reprise {
namespace {

struct GbnfNode {
  enum class Kind : uint8_t { kCharacters, kToken, kRule, kSequence, kChoice, kRepeat };

  Kind kind;
  /// A rule's name, or else in Lark's syntax: the whole of a leaf, or a repetition's operator.
  std::string text;
  std::vector<GbnfNode> children;
};

using GbnfRules = std::map<std::string, GbnfNode>;

class GbnfParser {
 public:
  explicit GbnfParser(std::string_view text) : text_(text), rest_(text) {}

  GbnfRules parse() {
    GbnfRules rules;
    for (skip_space(); !rest_.empty(); skip_space()) {
      if (!starts_rule()) fail("expected a rule, such as root ::= \"a\"");
      const std::string name(take_while(kNameCharacters));
      rest_.remove_prefix(rest_.find("::=") + 3);
      if (!rules.emplace(name, choice(0)).second)
        fail(fmt::format("the rule {} is defined twice", excerpt(name)));
    }
    return rules;
  }

 private:
  using Kind = GbnfNode::Kind;

  static constexpr std::string_view kNameCharacters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
  static constexpr size_t kMaxNesting = 12;  // With a repetition at each level, llguidance's limit.

  [[noreturn]] void fail(std::string_view cause) const {
    const std::string_view done = text_.substr(0, text_.size() - rest_.size());
    throw Error("line {}: {}", 1 + std::ranges::count(done, '\n'), cause);
  }

  bool take(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  std::string_view take_first(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_while(std::string_view characters) {
    return take_first(rest_.find_first_not_of(characters));
  }

  void skip_space() {
    for (take_while(kWhitespace); take("#"); take_while(kWhitespace)) take_first(rest_.find('\n'));
  }

  // A rule ends where the next one starts, so line breaks may stand anywhere.
  bool starts_rule() const {
    const size_t size = std::min(rest_.find_first_not_of(kNameCharacters), rest_.size());
    return size > 0 && trim_start(rest_.substr(size)).starts_with("::=");
  }

  GbnfNode choice(size_t depth) {
    if (depth > kMaxNesting) fail(fmt::format("brackets nest deeper than {} levels", kMaxNesting));
    GbnfNode node{Kind::kChoice};
    do {
      GbnfNode& sequence = node.children.emplace_back(Kind::kSequence);
      for (skip_space(); !rest_.empty() && rest_[0] != '|' && rest_[0] != ')' && !starts_rule();)
        sequence.children.push_back(repeated(atom(depth)));
    } while (take("|"));
    return node;
  }

  GbnfNode repeated(GbnfNode node) {
    for (size_t count = 0; count <= kMaxNesting; ++count) {
      skip_space();
      std::string times(rest_.substr(0, rest_.starts_with('{') ? rest_.find('}') + 1 : 1));
      if (times.find_first_of("*+?{") != 0) return node;
      rest_.remove_prefix(times.size());
      std::erase_if(times, [](char c) { return kWhitespace.find(c) != std::string_view::npos; });
      if (times.size() > 1 && times.find_first_not_of("0123456789,", 1) != times.size() - 1)
        fail("expected a count, such as {2} or {2,5}");
      GbnfNode outer{Kind::kRepeat, std::move(times)};
      outer.children.push_back(std::move(node));
      node = std::move(outer);
    }
    fail("too many repetitions in a row");
  }

  GbnfNode atom(size_t depth) {
    if (take("(")) {
      GbnfNode group = choice(depth + 1);
      if (!take(")")) fail("a bracket is not closed");
      return group;
    }
    if (take("\"")) {
      std::string pattern;
      while (!take("\"")) pattern += character();
      return {Kind::kCharacters, pattern.empty() ? "\"\"" : "/" + pattern + "/"};
    }
    if (take("[")) return {Kind::kCharacters, character_class()};
    if (take(".")) return {Kind::kCharacters, "/(?s:.)/"};
    if (take("!<[")) return token("<[^");
    if (take("!<")) fail("a token after ! must be given by its id, such as !<[1000]>");
    if (take("<")) return token("<");
    const std::string_view name = take_while(kNameCharacters);
    if (name.empty()) fail("expected a string, a character class, a rule's name or a bracket");
    return {Kind::kRule, std::string(name)};
  }

  GbnfNode token(std::string_view opening) {
    const std::string_view inside = take_first(rest_.find_first_of("<> \t\r\n"));
    if (!take(">")) fail("a token is not closed with >");
    return {Kind::kToken, fmt::format("{}{}>", opening, inside)};
  }

  std::string character_class() {
    std::string pattern = take("^") ? "/[^" : "/[";
    while (!take("]")) {
      pattern += character();
      if (!rest_.starts_with("-]") && take("-")) pattern += "-" + character();
    }
    return pattern + "]/";
  }

  // The next byte or escape, as a regular expression spells it.
  std::string character() {
    const bool is_escaped = take("\\");
    if (rest_.empty()) fail("a string or a character class is not closed");
    const char next = take_first(1).front();
    const bool is_word = kNameCharacters.find(next) != std::string_view::npos && next != '-';
    if (static_cast<uint8_t>(next) >= 0x80 || (is_word && !is_escaped)) return {next};
    if (!is_word) return fmt::format("\\x{:02x}", next);
    if (next == 'n' || next == 'r' || next == 't') return {'\\', next};
    const size_t form = std::string_view("xuU").find(next);
    if (form == std::string_view::npos) fail(fmt::format("\\{} is no escape", next));
    const size_t size = size_t{2} << form;
    const std::string_view digits = take_first(size);
    if (digits.size() < size ||
        digits.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos)
      fail(fmt::format("\\{} needs {} hexadecimal digits", next, size));
    return fmt::format("\\x{{{}}}", digits);
  }

  std::string_view text_;
  std::string_view rest_;
};

// llguidance is fast within a terminal and slow between two, so whatever has no recursion and no
// token becomes one.
class LarkWriter {
 public:
  explicit LarkWriter(GbnfRules rules) : rules_(std::move(rules)) {}

  std::string write() {
    const Expression root = rule("root", 0);
    return fmt::format("{}: {}\n{}", kGbnfRoot, root.text, lines_);
  }

 private:
  using Kind = GbnfNode::Kind;

  // llguidance follows references by recursion, on our stack.
  static constexpr size_t kMaxDepth = 400;
  // It also writes out a terminal in each sequence that uses it, which can double with every rule.
  static constexpr size_t kMaxExpandedBytes = size_t{1} << 20U;

  struct Expression {
    std::string text;
    bool is_terminal = true;
    size_t height = 0;
    size_t expanded_bytes = 0;
  };

  Expression rule(const std::string& name, size_t depth) {
    const auto body = rules_.find(name);
    if (body == rules_.end()) throw Error("there is no rule {}", excerpt(name));
    // A rule that is met again before it is written is recursive, and keeps this name.
    const auto [known, is_new] =
        written_.try_emplace(name, fmt::format("{}_{}", kGbnfRoot, written_.size()), false);
    if (!is_new) return known->second;
    Expression expression = write(body->second, depth);
    if (expression.is_terminal) return known->second = terminal(std::move(expression));
    lines_ += fmt::format("{}: {}\n", known->second.text, expression.text);
    return known->second;
  }

  Expression terminal(Expression expression) {
    const std::string name = fmt::format("GBNF_{}", terminals_++);
    lines_ += fmt::format("{}: {}\n", name, std::exchange(expression.text, name));
    return expression;
  }

  Expression write(const GbnfNode& node, size_t depth) {
    if (node.kind == Kind::kRule) return rule(node.text, depth + 1);
    if (node.kind == Kind::kCharacters || node.kind == Kind::kToken)
      return {node.text, node.kind == Kind::kCharacters, 0, node.text.size()};
    Expression whole;
    std::vector<std::string> parts;
    for (const GbnfNode& child : node.children) {
      if (depth > kMaxDepth) break;
      const Expression part = write(child, depth + 1);
      parts.push_back(child.kind == Kind::kChoice ? "(" + part.text + ")" : part.text);
      whole.is_terminal &= part.is_terminal;
      whole.height = std::max(whole.height, part.height + 1);
      whole.expanded_bytes = node.kind == Kind::kSequence
                                 ? whole.expanded_bytes + part.expanded_bytes
                                 : std::max(whole.expanded_bytes, part.expanded_bytes);
    }
    if (std::max(depth, whole.height) > kMaxDepth) throw Error("its rules nest too deeply");
    if (node.kind == Kind::kSequence) expanded_bytes_ += whole.expanded_bytes;
    if (expanded_bytes_ > kMaxExpandedBytes)
      throw Error("written out, its rules take more than {} bytes", kMaxExpandedBytes);
    whole.text = fmt::to_string(fmt::join(parts, node.kind == Kind::kChoice ? " | " : " "));
    if (parts.empty()) whole.text = "\"\"";
    if (node.kind != Kind::kRepeat) return whole;
    whole.text = fmt::format("({}){}", whole.text, node.text);
    return whole.is_terminal ? terminal(std::move(whole)) : whole;
  }

  GbnfRules rules_;
  std::map<std::string, Expression> written_;
  size_t terminals_ = 0;
  size_t expanded_bytes_ = 0;
  std::string lines_;
};

}  // namespace

std::string lark_string(std::string_view text) {
  std::string quoted;
  for (const char byte : dump_json(text))
    quoted += byte == '\x7f' ? std::string_view("\\u007f") : std::string_view(&byte, 1);
  return quoted;
}

std::string lark_regex(std::string_view pattern) {
  if (pattern.empty()) return lark_string("");
  std::string text = "/";
  for (size_t at = 0; at < pattern.size(); ++at) {
    const bool is_escaped = pattern[at] == '\\';
    if (is_escaped && ++at == pattern.size()) throw Error("it ends in a backslash");
    if (pattern[at] == '/' || pattern[at] == '\n' || pattern[at] == '\r') {
      text += fmt::format("\\x{:02x}", pattern[at]);
    } else if (is_escaped) {
      text += pattern[at] == 'd' ? "[0-9]" : pattern.substr(at - 1, 2);
    } else {
      text += pattern[at];
    }
  }
  return text + "/";
}

std::string lark_from_gbnf(std::string_view grammar) {
  return LarkWriter(GbnfParser(without_byte_order_mark(grammar)).parse()).write();
}

}  // namespace reprise
