#include "insight/record.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "insight/advice.h"
#include "insight/text_change.h"

namespace reprise::insight {
namespace {

Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

Json tenths_or_null(std::optional<double> number) {
  return number ? Json(std::round(10 * *number) / 10) : Json();
}

// A spreadsheet runs a text that starts like a formula, unless an apostrophe comes first.
std::string csv_cell(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : dump_json(value);
  const std::string& text = value.get_ref<const std::string&>();
  const bool is_formula =
      trim_start(text).find_first_of("=+-@") == 0 || text.find_first_of("\t\r") == 0;
  std::string cell = is_formula ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

// The record's fields, with those of its miss in the place of that.
Json csv_fields(const Record& record) {
  Json fields = record_json(record);
  fields.erase("miss");
  fields.erase("estimated");
  Json miss = miss_json(record.miss.value_or(Miss()));
  for (const auto& [key, value] : miss.items()) fields[key] = record.miss ? value : Json();
  for (const char* key : {"layout", "upstream", "reuse", "outcome", "uncomputed_tokens", "compared",
                          "title", "parent"}) {
    const Json value = fields[key];
    fields.erase(key);
    fields[key] = value.is_structured() ? Json(dump_json(value)) : value;
  }
  return fields;
}

}  // namespace

std::string time_text(int64_t unix_ms) {
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(unix_ms / 1000), unix_ms % 1000);
}

void remove_earlier_text(Miss& miss) {
  miss.was.clear();
  if (miss.reason != Reason::kToolsChanged && miss.reason != Reason::kReordered) return;
  miss.advice.clear();  // Advice may name tools.
  add_advice(miss, 1);
}

bool remove_excerpts(Record& record) {
  bool had_text = record.miss || !record.title.empty();
  record.title.clear();
  if (record.miss) {
    remove_earlier_text(*record.miss);
    record.miss->now.clear();
  }
  for (Json& value : record.layout) {
    had_text |= value.is_array();
    if (value.is_array()) value = Json::array();
  }
  return had_text;
}

Json brief_layout(Json layout) {
  constexpr ptrdiff_t kMost = 100;
  for (Json& list : layout) {
    if (!list.is_array()) continue;
    if (list.size() > kMost) list.erase(list.begin(), list.end() - kMost);
    for (Json& text : list) text = excerpt_at(text.get_ref<const std::string&>(), 0);
  }
  return layout;
}

Json miss_json(const Miss& miss) {
  return {{"reason", reason_name(miss.reason)},
          {"path", miss.path},
          {"offset", miss.offset},
          {"was", miss.was},
          {"now", miss.now},
          {"lost_tokens", miss.lost_tokens},
          {"advice", miss.advice}};
}

Miss read_miss(const Json& json) {
  const auto* reason = std::ranges::find(kReasonNames, json.at("reason").get<std::string>());
  return {.reason = reason == kReasonNames.end()
                        ? Reason::kTextChanged
                        : static_cast<Reason>(reason - kReasonNames.begin()),
          .path = json.at("path"),
          .offset = json.at("offset"),
          .was = json.at("was"),
          .now = json.at("now"),
          .lost_tokens = json.at("lost_tokens"),
          .advice = json.at("advice")};
}

Json record_json(const Record& record) {
  const Usage& usage = record.usage;
  const auto cost = [&](double Costs::* part) {
    return record.costs ? Json((*record.costs).*part) : Json();
  };
  const auto known = [&](size_t count, Record::Counts least) {
    return record.counts <= least ? Json(count) : Json();
  };
  return {{"id", record.id},
          {"time", record.time ? Json(time_text(*record.time)) : Json()},
          {"model", record.model},
          {"client", text_or_null(record.client)},
          {"conversation", record.conversation},
          {"earlier", text_or_null(record.earlier)},
          {"prompt_tokens", known(usage.prompt_tokens, Record::Counts::kNoCache)},
          {"cached_tokens", known(usage.cached_tokens, Record::Counts::kAll)},
          {"cache_write_tokens", known(usage.written_tokens, Record::Counts::kAll)},
          {"input_tokens", known(usage.plain_tokens(), Record::Counts::kAll)},
          {"output_tokens", known(usage.completion_tokens, Record::Counts::kNoCache)},
          {"estimated", record.estimated},
          {"tier", text_or_null(record.tier)},
          {"ttft_ms", tenths_or_null(record.ttft_ms)},
          {"saved_ms", tenths_or_null(record.saved_ms)},
          {"cost", cost(&Costs::paid)},
          {"saved_cost", cost(&Costs::saved)},
          {"lost_cost", cost(&Costs::lost)},
          {"miss", record.miss ? miss_json(*record.miss) : Json()},
          {"layout", record.layout},
          {"upstream", record.upstream},
          {"reuse", usage.reuse},
          {"outcome", text_or_null(record.outcome)},
          {"uncomputed_tokens", record.uncomputed_tokens},
          {"compared", record.compared},
          {"title", text_or_null(record.title)},
          {"parent", text_or_null(record.parent)}};
}

std::string csv_header() {
  std::string line;
  const Json fields = csv_fields({});
  for (const auto& [key, value] : fields.items()) line += (line.empty() ? "" : ",") + key;
  return line + "\r\n";
}

std::string csv_line(const Record& record) {
  std::string line;
  for (const Json& value : csv_fields(record)) line += (line.empty() ? "" : ",") + csv_cell(value);
  return line + "\r\n";
}

}  // namespace reprise::insight
