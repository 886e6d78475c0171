#include "protocol/layout_field.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

namespace reprise {
namespace {

constexpr size_t kMaxSkills = 1000;
constexpr size_t kMaxSources = 10'000;
constexpr size_t kMaxValues = 1000;
constexpr int64_t kMaxMatches = 100;
constexpr double kUsualRecompute = 0.2;

constexpr size_t kMessageKeys = 4;
constexpr std::array<std::string_view, 13> kRequestKeys = {
    "skills",       "sources",   "source_order", "volatile", "cache", "skill_tool", "tool_search",
    "tool_matches", "stabilize", "compact_at",   "semantic", "reuse", "recompute"};

// A misspelt key would quietly leave something out of the prompt.
void check_keys(const Field& field, std::span<const std::string_view> known) {
  if (!field) return;
  for (const auto& [key, value] : field.object().items()) {
    if (std::ranges::count(known, key) == 0)
      field[key].refuse(fmt::format("is unknown; the keys here are {}", fmt::join(known, ", ")));
  }
}

Document read_document(const Field& field) {
  if (field.json().is_string()) return {"", field.text(), field.path()};
  if (!field.json().is_object()) field.expected("a string, or an object with 'id' and 'text'");
  check_keys(field, std::array<std::string_view, 4>{"id", "text", "title", "url"});
  const Field id = field["id"];
  return {is_number(id.json()) ? dump_json(id.json()) : id.text_or_empty(), field["text"].text(),
          field["text"].path(), field["title"].text_or_empty(), field["url"].text_or_empty()};
}

}  // namespace

void read_extras(const Field& field, Extras& extras) {
  if (!field) return;
  extras.path = field.path();
  if (const Field skills = field["skills"]; skills.json() != false) {
    for (const Field& skill : skills.items(kMaxSkills)) extras.skills.push_back(skill.text());
  }
  for (const Field& source : field["sources"].items(kMaxSources))
    extras.documents.push_back(read_document(source));
  if (const Field order = field["source_order"]) {
    if (order.text() != "id" && order.text() != "given") order.expected("id or given");
    extras.ranked = order.text() == "given";
  }
  if (const Field values = field["volatile"]) {
    if (values.object().size() > kMaxValues)
      values.refuse(fmt::format("has more than {} values", kMaxValues));
    extras.values = values.json();
  }
}

LayoutOptions read_layout(const Field& field) {
  check_keys(field, kRequestKeys);
  field["semantic"].flag();
  read_blend(field);
  LayoutOptions options{.router = field["skills"].json() != false,
                        .skill_tool = !field["skill_tool"] || field["skill_tool"].flag()};
  if (const Field search = field["tool_search"]) {
    const std::string& who = search.text();
    options.model_searches = who == "model" || who == "both";
    options.message_searches = who == "message" || who == "both";
    if (!options.model_searches && !options.message_searches && who != "none")
      search.expected("model, message, both or none");
  }
  if (const Field matches = field["tool_matches"]) options.matches = matches.count(1, kMaxMatches);
  if (const Field stabilize = field["stabilize"]) options.stabilize = stabilize.flag();
  if (const Field at = field["compact_at"])
    options.compaction.threshold = at.json() == 0 ? 0 : read_threshold(at);
  return options;
}

std::optional<double> read_blend(const Field& field) {
  const Field reuse = field["reuse"];
  if (reuse && reuse.text() != "blend" && reuse.text() != "exact") reuse.expected("blend or exact");
  const Field share = field["recompute"];
  if (reuse.json() == "blend") return share ? share.number(0, 1) : kUsualRecompute;
  if (share) share.refuse("needs 'reprise.reuse' to be blend");
  return std::nullopt;
}

void check_message_field(const Field& field) {
  check_keys(field, std::span(kRequestKeys).first(kMessageKeys));
}

size_t read_threshold(const Field& field) {
  return field.count(kLeastCompactAt);
}

}  // namespace reprise
