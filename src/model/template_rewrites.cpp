#include "model/template_rewrites.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <regex>
#include <span>
#include <vector>

#include "base/text.h"

namespace reprise {
namespace {

// transformers adds a `generation` block, which marks text for training and renders as its body.
void replace_generation_blocks(std::string& source) {
  for (size_t at = source.find("{%"); at != std::string::npos; at = source.find("{%", at + 2)) {
    const size_t first = source.find_first_not_of("+- ", at + 2);
    if (first == std::string::npos) return;
    const std::string word = source.substr(first, source.find_first_of("+- %", first) - first);
    if (word == "generation") source.replace(first, word.size(), "if true");
    if (word == "endgeneration") source.replace(first, word.size(), "endif");
  }
}

// Kimi's templates keep a queue in a namespace, and minijinja's lists cannot be changed in place.
void replace_list_changes(std::string& source) {
  static const std::regex append(R"(set _ = (\w{1,64}\.\w{1,64})\.append\((\w{1,64})\))");
  static const std::regex pop(R"(set (\w{1,64}) = (\w{1,64}\.\w{1,64})\.pop\(0\))");
  if (!contains_any(source, {".append("})) return;
  source = std::regex_replace(source, append, "set $1 = $1 + [$2]");
  source = std::regex_replace(source, pop, "set $1 = $2[0] %}{% set $2 = $2[1:]");
}

struct Tag {
  size_t begin = 0;
  size_t end = 0;
  /// Without its marks for whitespace.
  std::string text;
  /// Nothing is printed between the tag before and this one.
  bool is_adjacent = false;
  /// For an `if`, `elif`, `else` or `for`: the tag that ends its branch.
  size_t closer = 0;
  /// The tag that opens the branch around it.
  size_t parent = 0;
};

// Empty if the source is not plain enough to be sure of. The first is a stand-in for the top level.
std::vector<Tag> tags_of(const std::string& source) {
  constexpr size_t kLongestTag = 200;
  std::vector<Tag> tags(1);
  std::vector<size_t> open{0};
  for (size_t at = source.find('{'), end = 0; at != source.npos; at = source.find('{', end)) {
    end = at + 1;
    const char kind = source[end];
    if (kind != '%' && kind != '#' && kind != '{') continue;
    end = source.find(std::string{kind == '{' ? '}' : kind, '}'}, at + 2);
    if (end == source.npos) return {};
    const size_t first = source.find_first_not_of("+- \n", at + 2);
    const size_t last = source.find_last_not_of("+- \n", end - 1);
    end += 2;
    if (kind != '%') continue;
    const std::string_view gap =
        std::string_view(source).substr(tags.back().end, at - tags.back().end);
    const std::string text = source.substr(first, std::min(last + 1 - first, kLongestTag));
    const std::string word = text.substr(0, text.find_first_of(" \n("));
    const bool is_branch = word == "elif" || word == "else";
    if (is_branch || word == "endif" || word == "endfor") {
      if (open.size() == 1) return {};
      tags[open.back()].closer = tags.size();
      open.pop_back();
    }
    if (word == "raw") return {};
    tags.push_back({at, end, text, gap.empty() || (trim(gap).empty() && source[at + 2] == '-'), 0,
                    open.back()});
    if (is_branch || word == "if" || word == "for") open.push_back(tags.size() - 1);
  }
  return open.size() == 1 ? tags : std::vector<Tag>();
}

// By their place in the source: how much they replace, and with what.
using Edits = std::multimap<size_t, std::pair<size_t, std::string>>;

// Jinja2 has no `break` by default, so a search sets a flag and then runs idle to its end. The body
// of the loop at `index` is one `if` on that flag.
void end_finished_search(const std::vector<Tag>& tags, size_t index, Edits& edits) {
  static const std::regex flag(R"(if (not )?(?!loop\.)(\w+)\.\w+)");
  const Tag& test = tags[index + 1];
  std::smatch found;
  if (!test.is_adjacent || !std::regex_match(test.text, found, flag)) return;
  // The flag must not be the item's, which changes from one round to the next.
  const std::string& loop = tags[index].text;
  if (std::regex_search(loop, std::regex(fmt::format(R"(\b{}\b)", found.str(2))))) return;
  size_t last = test.closer;
  while (tags[last].closer != 0) last = tags[last].closer;
  if (tags[index].closer != last + 1 || tags[last + 1].text != "endfor" ||
      !tags[last + 1].is_adjacent)
    return;
  if (found[1].matched && last == test.closer && tags[last].is_adjacent) {
    edits.emplace(tags[last].begin, std::pair(0, "{%- else %}{% break %}"));
  } else if (!found[1].matched && test.closer == index + 2 && tags[test.closer].is_adjacent) {
    edits.emplace(test.end, std::pair(0, "{% break %}"));
  }
}

// Whether any later message is of some kind depends only on the last one that is, which is found
// once before the loop over all of them.
void hoist_search_of_later_items(const std::vector<Tag>& tags, size_t index, Edits& edits) {
  static const std::regex later(R"(for (\w+) in (\w+)\[loop\.index:\])");
  static const std::regex raise(R"(set \w+\.\w+ = true)");
  std::smatch found;
  if (!std::regex_match(tags[index].text, found, later) || tags[index].closer != index + 4) return;
  const std::string item = found[1];
  const std::string list = found[2];
  const std::regex of_item_alone(
      fmt::format(R"(if( {0}\.\w+ == ['"]\w+['"]| ['"]\w+['"]( not)? in {0}| and| or)+)", item));
  const std::span body(&tags[index + 1], 4);
  if (!std::ranges::all_of(body, &Tag::is_adjacent) ||
      !std::regex_match(body[0].text, of_item_alone) || !std::regex_match(body[1].text, raise) ||
      body[2].text != "endif" || body[3].text != "endfor")
    return;
  size_t outer = tags[index].parent;
  while (outer != 0 && !tags[outer].text.starts_with("for ")) outer = tags[outer].parent;
  const auto changes_list = [&](const Tag& tag) { return tag.text.starts_with("set " + list); };
  if (!tags[outer].text.ends_with(" in " + list) ||
      std::any_of(&tags[outer], &tags[index], changes_list))
    return;
  // The new tags go inside the old ones' marks for whitespace.
  edits.emplace(
      tags[outer].begin + 3,
      std::pair(0,
                fmt::format(" set last_{0} = namespace(at=-1) %}}{{% for {1} in {2} %}}{{% {3} %}}"
                            "{{% set last_{0}.at = loop.index0 %}}{{% endif %}}{{% endfor %}}{{% ",
                            index, item, list, body[0].text)));
  const size_t begin = tags[index].begin + 3;
  edits.emplace(begin, std::pair(body[3].end - 3 - begin,
                                 fmt::format(" if last_{}.at >= loop.index %}}{{% {} %}}{{% endif ",
                                             index, body[1].text)));
}

void shorten_searches(std::string& source) {
  const std::vector<Tag> tags = tags_of(source);
  Edits edits;
  for (size_t index = 1; index < tags.size(); ++index) {
    if (!tags[index].text.starts_with("for ")) continue;
    end_finished_search(tags, index, edits);
    hoist_search_of_later_items(tags, index, edits);
  }
  for (const auto& [at, edit] : std::views::reverse(edits))
    source.replace(at, edit.first, edit.second);
}

}  // namespace

std::string rewrite_template(std::string source) {
  replace_generation_blocks(source);
  replace_list_changes(source);
  shorten_searches(source);
  return source;
}

}  // namespace reprise
