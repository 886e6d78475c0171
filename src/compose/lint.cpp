#include "compose/lint.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "chat/volatile_text.h"
#include "compose/changing_text.h"
#include "compose/skill_folder.h"
#include "compose/text_file.h"

namespace reprise::compose {
namespace {

constexpr size_t kBytesPerToken = 4;
constexpr size_t kLeastAtRisk = 16;
constexpr std::string_view kAcceptance = "reprise-lint: accept";

bool is_name_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

// Only the forms of template languages, which no JSON or prose has, are `sure`.
std::string_view find_placeholder(std::string_view line, bool sure) {
  constexpr size_t kLongest = 200;
  using Form = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Form, 6> kForms = {
      {{"{{", "}}"}, {"{%", "%}"}, {"<%=", "%>"}, {"${", "}"}, {"%(", ")s"}, {"{", "}"}}};
  for (size_t at = 0; (at = line.find_first_of("{<$%", at)) != std::string_view::npos; ++at) {
    const std::string_view rest = line.substr(at, kLongest);
    if (!sure && rest.starts_with("$ARGUMENTS")) return "$ARGUMENTS";
    for (const auto& [open, close] : std::span(kForms).first(sure ? 3 : kForms.size())) {
      const size_t end = rest.find(close, open.size());
      if (!rest.starts_with(open) || end == std::string_view::npos) continue;
      const std::string_view inner = rest.substr(open.size(), end - open.size());
      const std::string_view name =
          open == "{" ? inner.substr(0, inner.find_first_of(":!.[")) : trim(inner);
      const bool is_named = open == "{"
                                ? !name.empty() && std::ranges::all_of(name, is_name_character) &&
                                      inner.find(": ") == std::string_view::npos
                                : !name.empty() && name.front() != '"';
      if (is_named && std::isdigit(static_cast<unsigned char>(name.front())) == 0)
        return rest.substr(0, end + close.size());
    }
  }
  return {};
}

std::string without_code(std::string_view line) {
  std::string text;
  bool is_code = false;
  for (const char c : line) {
    if (c == '`') is_code = !is_code;
    text += is_code ? ' ' : c;
  }
  return text;
}

// A date is taken to be fixed, as a policy's is, unless its line says that it is a stamp.
bool speaks_of_stamp(std::string_view line) {
  return contains_any(lowercase(line),
                      {"generated", "updated", "modified", "built", "as of", "synced", "exported",
                       "rendered", "refreshed", "retrieved", "timestamp"});
}

// A UUID, or a digest.
bool is_random_word(std::string_view word) {
  constexpr size_t kShortest = 16;
  return word.size() >= kShortest && word.find_first_of("0123456789") != std::string_view::npos &&
         word.find_first_of("abcdefABCDEF") != std::string_view::npos &&
         word.find_first_not_of("0123456789abcdefABCDEF-") == std::string_view::npos;
}

std::optional<Finding> find_value(std::string_view line) {
  const bool is_stamp = speaks_of_stamp(line);
  for (size_t at = 0, end = 0; at < line.size(); at = end + 1) {
    end = std::min(line.find_first_of(" \t\n\"'()<>,;=_", at), line.size());
    std::string_view word = line.substr(at, end - at);
    if (word.ends_with('.')) word.remove_suffix(1);
    if (is_random_word(word)) return Finding{.kind = "id", .text = std::string(word)};
    if (is_stamp && word.size() >= 4 && std::isdigit(static_cast<unsigned char>(word[0])) != 0 &&
        is_time_at(line, at))
      return Finding{.kind = "time", .text = std::string(trim(line))};
  }
  return std::nullopt;
}

std::optional<Finding> find_in_line(std::string_view line, bool is_skill, bool is_fenced) {
  if (is_skill && is_fenced) return std::nullopt;
  const std::string prose = is_fenced ? "" : without_code(line);
  std::string_view placeholder = find_placeholder(prose, false);
  if (placeholder.empty() && !is_skill) placeholder = find_placeholder(line, true);
  if (!placeholder.empty()) return Finding{.kind = "placeholder", .text = std::string(placeholder)};
  return find_value(prose);
}

void add_findings(std::vector<Finding> found, const std::filesystem::path& file, size_t first_line,
                  Linted& linted) {
  for (Finding& finding : found) {
    finding.file = file.string();
    finding.line += first_line - 1;
    linted.findings.push_back(std::move(finding));
  }
}

// A description stands in the list of Skills, ahead of the later ones and of any Skill's text.
void lint_skills(const SkillSet& set, Linted& linted) {
  linted.files += set.skills.size() + set.broken.size();
  for (const BrokenSkill& broken : set.broken)
    linted.findings.push_back({broken.file.string(), broken.line, "broken", broken.cause});
  size_t later = 0;
  for (const Skill& skill : std::views::reverse(std::views::values(set.skills))) {
    add_findings(lint_text(skill.description, true, later + skill.body.size()), skill.file,
                 skill.description_line, linted);
    add_findings(lint_text(skill.body, true), skill.file, skill.body_line, linted);
    later += skill.name.size() + skill.description.size();
  }
}

void lint_template(const std::filesystem::path& file, Linted& linted) {
  ++linted.files;
  try {
    add_findings(lint_text(read_text_file(file), false), file, 1, linted);
  } catch (const Error& error) {
    linted.findings.push_back({file.string(), 1, "broken", fmt::format("it {}", error.what())});
  }
}

bool is_template_file(const std::filesystem::path& file) {
  static const std::set<std::string> extensions{
      ".txt", ".md", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl", ".tpl", ".mustache", ".hbs"};
  static const std::set<std::string> others{"readme", "changelog", "license", "contributing"};
  return extensions.contains(lowercase(file.extension().string())) &&
         !others.contains(lowercase(file.stem().string()));
}

// A Skill's other files are appended when they are asked for, so they put nothing at risk.
void lint_templates(const std::filesystem::path& folder, Linted& linted) {
  if (find_skill_file(folder)) return;
  for (const auto& entry : std::filesystem::directory_iterator(
           folder, std::filesystem::directory_options::skip_permission_denied)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name == "node_modules") continue;
    if (entry.is_directory() && !entry.is_symlink()) lint_templates(entry, linted);
    if (entry.is_regular_file() && is_template_file(entry)) lint_template(entry, linted);
  }
}

}  // namespace

std::vector<Finding> lint_text(std::string_view text, bool is_skill, size_t later_bytes) {
  const std::vector<Statement> statements = find_changing(text);
  auto statement = statements.begin();
  std::vector<Finding> findings;
  size_t stable = 0;
  size_t number = 0;
  bool is_fenced = false;
  bool follows_acceptance = false;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    end = std::min(text.find('\n', start), text.size() - 1) + 1;
    const std::string_view line = text.substr(start, end - start);
    ++number;
    if (trim(line).starts_with("```") || trim(line).starts_with("~~~")) is_fenced = !is_fenced;
    std::optional<Finding> finding = find_in_line(line, is_skill, is_fenced);
    size_t rest = 0;
    for (; statement != statements.end() && statement->begin < end; ++statement) {
      if (finding) continue;
      finding = {.kind = statement->is_time ? "time" : "id",
                 .text = std::string(
                     trim(text.substr(statement->begin, statement->end - statement->begin)))};
    }
    const bool accepts = line.find(kAcceptance) != std::string_view::npos;
    if (finding) {
      const size_t after = line.find(finding->text) + finding->text.size();
      rest = line.size() - std::min(line.size(), after);
      finding->line = number;
      finding->accepted = accepts || follows_acceptance;
      finding->tokens_at_risk = stable;  // The tokens before it, until the total is known.
      findings.push_back(std::move(*finding));
    }
    stable += finding ? rest : line.size();
    follows_acceptance = accepts && !finding;
  }
  for (Finding& finding : findings)
    finding.tokens_at_risk = (stable + later_bytes - finding.tokens_at_risk) / kBytesPerToken;
  std::erase_if(findings,
                [](const Finding& finding) { return finding.tokens_at_risk < kLeastAtRisk; });
  return findings;
}

Linted lint(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) throw Error("there is no {}", path.string());
  Linted linted;
  if (std::filesystem::is_directory(path)) {
    lint_skills(*SkillFolder(path).current(), linted);
    lint_templates(path, linted);
  } else if (lowercase(path.filename().string()) == "skill.md") {
    lint_skills(read_skills({path}), linted);
  } else {
    lint_template(path, linted);
  }
  if (linted.files == 0) throw Error("{} has no Skill and no template", path.string());
  std::ranges::sort(linted.findings, {},
                    [](const Finding& finding) { return std::tie(finding.file, finding.line); });
  return linted;
}

}  // namespace reprise::compose
