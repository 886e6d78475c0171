#include "prompt/custom_grammar.h"

#include <algorithm>
#include <array>
#include <map>
#include <regex>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "prompt/lark.h"

namespace reprise {
namespace {

// What `%import common.NAME` gives.
constexpr std::array<std::pair<std::string_view, std::string_view>, 19> kCommonTerminals{{
    {"LF", R"(\n)"},
    {"CR", R"(\r)"},
    {"NEWLINE", R"((\r?\n)+)"},
    {"WS", R"([ \t\f\r\n]+)"},
    {"WS_INLINE", R"([ \t]+)"},
    {"DIGIT", "[0-9]"},
    {"HEXDIGIT", "[0-9a-fA-F]"},
    {"INT", "[0-9]+"},
    {"SIGNED_INT", "[+-]?[0-9]+"},
    {"DECIMAL", R"([0-9]+\.[0-9]*|\.[0-9]+)"},
    {"FLOAT", R"([0-9]+[eE][+-]?[0-9]+|([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)"},
    {"NUMBER", R"(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)"},
    {"SIGNED_NUMBER", R"([+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)"},
    {"LETTER", "[a-zA-Z]"},
    {"LCASE_LETTER", "[a-z]"},
    {"UCASE_LETTER", "[A-Z]"},
    {"WORD", "[a-zA-Z]+"},
    {"CNAME", "[_a-zA-Z][_a-zA-Z0-9]*"},
    {"ESCAPED_STRING", R"("([^"\\\n]|\\.)*")"},
}};

// The length of the text up to and with the first `closer` after its start that has no backslash.
size_t through(std::string_view text, char closer) {
  for (size_t at = 1; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == closer) return at + 1;
  }
  throw Error("its grammar does not close {}", excerpt(text));
}

// The length of the set that `pattern` starts with, which may have others inside.
size_t set_length(std::string_view pattern) {
  size_t depth = 0;
  for (size_t at = 0; at < pattern.size(); at += pattern[at] == '\\' ? 2 : 1) {
    if (pattern[at] == '[') ++depth;
    const bool is_first = pattern.substr(0, at) == "[" || pattern.substr(0, at) == "[^";
    if (pattern[at] == ']' && !is_first && --depth == 0) return at + 1;
  }
  throw Error("its grammar does not close {}", excerpt(pattern));
}

std::string inside_json(const std::string& text) {
  const std::string quoted = dump_json(text);
  return quoted.substr(1, quoted.size() - 2);
}

// One character of a JSON string, which stands for one of those that `set` matches.
std::string set_inside_json(std::string set) {
  constexpr size_t kLongestSet = 2000;
  if (set.size() > kLongestSet) throw Error("its grammar has too long a set: {}", excerpt(set));
  if (set.starts_with("[]") || set.starts_with("[^]")) set.insert(set.find(']'), "\\");
  std::string options = fmt::format(R"((?:[{}&&[^"\\\x00-\x1f]])", set);
  try {
    const std::regex matcher(set);
    for (char code = 0; code <= '\\'; ++code) {
      const std::string each(1, code);
      if (inside_json(each) != each && std::regex_match(each, matcher))
        options += R"(|\\)" + (each == "\\" ? R"(\\)" : inside_json(each).substr(1));
    }
  } catch (const std::regex_error&) {  // NOLINT(bugprone-empty-catch): as `\p{L}`, it has none.
  }
  return options + ")";
}

std::string regex_inside_json(std::string_view pattern, bool dot_is_all) {
  dot_is_all |= pattern.find("(?s") != pattern.npos;
  std::string result;
  for (size_t size = 0; !pattern.empty(); pattern.remove_prefix(size)) {
    size = pattern[0] == '[' ? set_length(pattern) : 1;
    if (pattern[0] == '\\' && pattern.size() > 1) {
      const char kind = pattern[1];
      const bool has_braces =
          std::string_view("pPxu").find(kind) != pattern.npos && pattern.substr(2).starts_with('{');
      size = has_braces ? through(pattern, '}') : (kind == 'x' ? 4 : (kind == 'u' ? 6 : 2));
      size = std::min(size, pattern.size());
    }
    const std::string atom(pattern.substr(0, size));
    if (atom == "\\A" || atom == "\\z") continue;  // The whole text must match anyway.
    if (atom == ".") {
      result += set_inside_json(dot_is_all ? R"([\s\S])" : R"([^\n])");
    } else {
      result +=
          size > 1 || atom == "\"" || atom == "\n" || atom == "\t" ? set_inside_json(atom) : atom;
    }
  }
  return result;
}

bool is_name(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

// Reads a Lark grammar as far as it takes to rewrite its strings and rename its rules.
class LarkRewriter {
 public:
  explicit LarkRewriter(bool is_in_json) : is_in_json_(is_in_json) {}

  void add_regex(const std::string& name, std::string_view pattern) {
    rules_[name] = {regex(pattern, "")};
  }

  void read(std::string_view text) {
    std::vector<std::string> words;
    for (size_t size = 0; !(text = text.substr(size)).empty();) {
      size = 1;
      if (text.starts_with("//") || text[0] == '#') {
        size = std::min(text.find('\n'), text.size());
      } else if (text[0] == '"' || text[0] == '/') {
        const size_t end = through(text, text[0]);
        size = std::min(text.find_first_not_of(text[0] == '"' ? "i" : "imsux", end), text.size());
        words.push_back(literal(text.substr(0, end), text.substr(end, size - end)));
      } else if (text[0] == '\n') {
        if (!trim(text).starts_with('|')) add_statement(std::exchange(words, {}));
      } else if (text[0] != ' ' && text[0] != '\t' && text[0] != '\r') {
        if (text.starts_with("->") || text.starts_with("..")) size = 2;
        while (is_name(text[0]) && size < text.size() && is_name(text[size])) ++size;
        words.emplace_back(text.substr(0, size));
      }
    }
    add_statement(std::move(words));
    if (!rules_.contains("start")) throw Error("its grammar has no rule 'start'");
  }

  // The lexer is greedy and never goes back, so it could not part two escapes. One terminal has no
  // such places, and any grammar without recursion can be one.
  CustomGrammar write(std::string_view prefix) {
    const bool is_regular = ignored_.empty() && !has_recursion();
    const auto name_of = [&](const std::string& word) {
      const auto rule = rules_.find(word);
      return is_regular && rule != rules_.end()
                 ? fmt::format("{}_{}", prefix, std::distance(rules_.begin(), rule))
                 : word;
    };
    CustomGrammar grammar{ignored_, is_regular ? name_of("start") : ""};
    for (const auto& [name, words] : rules_) {
      grammar.rules += name_of(name) + ":";
      for (const std::string& word : words) grammar.rules += " " + name_of(word);
      grammar.rules += "\n";
    }
    return grammar;
  }

 private:
  std::string regex(std::string_view pattern, std::string_view flags) const {
    return lark_regex(is_in_json_ ? regex_inside_json(pattern, flags.find('s') != flags.npos)
                                  : std::string(pattern)) +
           std::string(flags);
  }

  std::string literal(std::string_view text, std::string_view flags) const {
    if (text[0] == '/') return regex(text.substr(1, text.size() - 2), flags);
    std::string json(text);
    for (size_t at = 0; (at = json.find('\\', at)) != json.npos; at += 2) {
      if (json[at + 1] == 'x') json.replace(at + 1, 1, "u00");
    }
    const auto value = parse_json(json).get<std::string>();
    return lark_string(is_in_json_ ? inside_json(value) : value) + std::string(flags);
  }

  void add_statement(std::vector<std::string> words) {
    constexpr size_t kMostRules = 2000;
    if (words.empty()) return;
    if (words[0] == "%") return add_directive(words);
    const auto colon = std::ranges::find(words, ":");
    const auto name =
        std::find_if(words.begin(), colon, [](auto& word) { return is_name(word[0]); });
    if (colon == words.end() || name == colon)
      throw Error("its grammar has a line that is no rule, at {}", excerpt(words[0]));
    if (rules_.size() == kMostRules) throw Error("its grammar has over {} rules", kMostRules);
    std::vector<std::string>& body = rules_[*name];
    for (auto word = colon + 1; word != words.end(); ++word) {
      if (*word == "%") throw Error("its grammar may have no directive within a rule");
      // An alias only names a node of the tree.
      if (*word != "->" && *(word - 1) != "->") body.push_back(*word);
    }
  }

  void add_directive(const std::vector<std::string>& words) {
    if (words.size() > 2 && words[1] == "ignore") {
      ignored_ += "%ignore";
      for (size_t i = 2; i < words.size(); ++i) ignored_ += " " + words[i];
      ignored_ += "\n";
      return;
    }
    if (words.size() < 5 || words[1] != "import" || words[2] != "common")
      throw Error("its grammar may have only %ignore and %import common");
    for (size_t i = 4; i < words.size(); ++i) {
      if (!is_name(words[i][0]) || words[i - 1] == "->") continue;
      const auto* known = std::ranges::find_if(
          kCommonTerminals, [&](const auto& each) { return each.first == words[i]; });
      if (known == kCommonTerminals.end())
        throw Error("its grammar imports {}, which this server lacks", excerpt(words[i]));
      add_regex(i + 2 < words.size() && words[i + 1] == "->" ? words[i + 2] : words[i],
                known->second);
    }
  }

  bool has_recursion() const {
    std::set<std::string> open;
    std::set<std::string> done;
    const auto reaches_itself = [&](const auto& self, const std::string& name) -> bool {
      const auto rule = rules_.find(name);
      if (rule == rules_.end() || done.contains(name)) return false;
      if (!open.insert(name).second ||
          std::ranges::any_of(rule->second, [&](auto& word) { return self(self, word); }))
        return true;
      done.insert(name);
      return false;
    };
    return std::ranges::any_of(
        rules_, [&](auto& rule) { return reaches_itself(reaches_itself, rule.first); });
  }

  bool is_in_json_;
  std::map<std::string, std::vector<std::string>> rules_;
  std::string ignored_;
};

}  // namespace

CustomGrammar custom_grammar(const Tool& tool, bool is_in_json, std::string_view prefix) {
  LarkRewriter rewriter(is_in_json);
  if (tool.is_regex) {
    std::string_view pattern = tool.grammar;
    if (pattern.starts_with('^')) pattern.remove_prefix(1);
    if (pattern.ends_with('$') && !pattern.ends_with("\\$")) pattern.remove_suffix(1);
    rewriter.add_regex("start", pattern);
  } else {
    rewriter.read(tool.grammar);
  }
  return rewriter.write(prefix);
}

}  // namespace reprise
