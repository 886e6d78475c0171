#include "insight/report.h"

#include <fmt/format.h>

#include <algorithm>

namespace reprise::insight {
namespace {

// One fix mends a change that moves on with the conversation, so its misses count together.
std::string place_of(const Miss& miss) {
  const bool moves = miss.area == Miss::Area::kTools ||
                     (miss.area == Miss::Area::kMessages && miss.reason >= Reason::kWhitespace);
  return moves ? miss.path.substr(0, miss.path.find('[')) : miss.path;
}

std::string grouped(size_t number) {
  std::string digits = std::to_string(number);
  for (size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, ",");
  return digits;
}

std::string counted(size_t number, const char* noun) {
  return fmt::format("{} {}{}", grouped(number), noun, number == 1 ? "" : "s");
}

std::string dollars(const Json& cost) {
  if (cost.is_null()) return "unknown";
  const double value = cost.get<double>();
  return fmt::format("${:.{}f}", value, value < 1 ? 4 : 2);
}

// On one line, and with nothing that a terminal would act on.
std::string printable(const Json& text) {
  std::string plain = text.get<std::string>();
  std::ranges::replace_if(plain, [](char c) { return static_cast<unsigned char>(c) < ' '; }, ' ');
  return plain;
}

}  // namespace

void rank_causes(Json::array_t& causes, bool all_priced) {
  std::ranges::stable_sort(causes, std::greater(), [&](const Json& cause) {
    return cause.at(all_priced ? "lost_cost" : "lost_tokens").get<double>();
  });
}

void Report::Tally::add(const Record& record) {
  ++requests;
  prompt_tokens += record.usage.prompt_tokens;
  cached_tokens += record.usage.cached_tokens;
  written_tokens += record.usage.written_tokens;
  output_tokens += record.usage.completion_tokens;
  lost_tokens += record.miss ? record.miss->lost_tokens : 0;
  if (!record.costs) return;
  ++priced;
  costs = {costs.paid + record.costs->paid, costs.saved + record.costs->saved,
           costs.lost + record.costs->lost};
}

void Report::add(const Record& record, const std::string& source) {
  constexpr size_t kMostCauses = 1000;
  all_.add(record);
  if (record.counts != Record::Counts::kAll) unreported_.add(record);
  failed_ += record.outcome == "failed" ? 1 : 0;
  estimated_ |= record.estimated;
  has_comparison_ |= record.compared;
  if (!record.miss) return;
  std::pair key(record.miss->reason, place_of(*record.miss));
  if (causes_.size() >= kMostCauses && !causes_.contains(key)) key.second = "other places";
  Cause& cause = causes_[key];
  cause.tally.add(record);
  if (record.miss->lost_tokens < cause.example.lost_tokens) return;
  cause.example = *record.miss;
  cause.example_id = record.id;
  cause.example_source = source;
}

double Report::share(size_t tokens) const {
  const size_t known = std::max<size_t>(all_.prompt_tokens - unreported_.prompt_tokens, 1);
  return static_cast<double>(std::min(tokens, known)) / static_cast<double>(known);
}

double Report::hit_ratio() const {
  return share(all_.cached_tokens);
}

std::vector<std::string> Report::notes() const {
  std::vector<std::string> notes;
  if (estimated_)
    notes.emplace_back("Tokens are estimates, at four bytes each, where the log has no usage.");
  if (unreported_.requests > 0)
    notes.push_back(
        fmt::format("The hit ratio leaves out {} whose cached tokens are not in the log.",
                    counted(unreported_.requests, "request")));
  return notes;
}

Json Report::json() const {
  Json::array_t causes;
  for (const auto& [key, cause] : causes_) {
    causes.push_back({{"reason", reason_name(key.first)},
                      {"place", key.second},
                      {"requests", cause.tally.requests},
                      {"lost_tokens", cause.tally.lost_tokens},
                      {"lost_cost", cause.tally.cost(&Costs::lost)},
                      {"example_id", cause.example_id},
                      {"example_source", cause.example_source},
                      {"example", miss_json(cause.example)}});
  }
  rank_causes(causes, all_.priced == all_.requests);
  return {{"count", all_.requests},
          {"priced_requests", all_.priced},
          {"estimated", estimated_},
          {"prompt_tokens", all_.prompt_tokens},
          {"cached_tokens", all_.cached_tokens},
          {"cache_write_tokens", all_.written_tokens},
          {"output_tokens", all_.output_tokens},
          {"lost_tokens", all_.lost_tokens},
          {"hit_ratio", hit_ratio()},
          {"cost", all_.cost(&Costs::paid)},
          {"lost_cost", all_.cost(&Costs::lost)},
          {"causes", std::move(causes)}};
}

std::string Report::text(const std::vector<std::string>& more_notes) const {
  constexpr size_t kMostShown = 20;
  const Json report = json();
  const char* about = estimated_ ? "about " : "";
  std::string text = "Requests   " + grouped(all_.requests);
  if (failed_ > 0) text += fmt::format(", of which {} failed", grouped(failed_));
  text += fmt::format("\nPrompts    {}{} tokens\nHit ratio  ", about, grouped(all_.prompt_tokens));
  text += unreported_.requests == all_.requests
              ? "unknown"
              : fmt::format("{}{:.1f}%", about, 100 * hit_ratio());
  if (!causes_.empty())
    text += fmt::format(", or {:.1f}% with the fixes below",
                        100 * share(all_.cached_tokens + all_.lost_tokens));
  text +=
      fmt::format("\nCost       {}{}", all_.priced > 0 ? about : "", dollars(report.at("cost")));
  if (all_.priced < all_.requests)
    text += fmt::format("; no price for {} of them (see --model and --prices)",
                        grouped(all_.requests - all_.priced));
  for (const std::string& note : notes()) text += "\n\n" + note;
  for (const std::string& note : more_notes) text += "\n\n" + note;
  if (causes_.empty())
    return text + (has_comparison_ ? "\n\nNothing breaks the cache."
                                   : "\n\nNo request could be compared with an earlier one.");

  size_t rank = 0;
  for (const Json& cause : report.at("causes")) {
    if (++rank > kMostShown)
      return text +
             fmt::format("\n\n{} smaller causes are in --json.", causes_.size() - kMostShown);
    const Json& miss = cause.at("example");
    text +=
        fmt::format("\n\n{}. {} in {}: {}. A fix saves about {} tokens{}.\n   {}", rank,
                    printable(cause.at("reason")), printable(cause.at("place")),
                    counted(cause.at("requests"), "request"), grouped(cause.at("lost_tokens")),
                    cause.at("lost_cost").is_null() ? "" : " and " + dollars(cause.at("lost_cost")),
                    printable(cause.at("example_source")));
    if (!string_in(miss.at("was")).empty() || !string_in(miss.at("now")).empty()) {
      text += fmt::format(", {}, character {}\n   was: {}\n   now: {}", printable(miss.at("path")),
                          miss.at("offset").get<size_t>(), dump_json(miss.at("was")),
                          dump_json(miss.at("now")));
    }
    text += "\n   " + printable(miss.at("advice"));
  }
  return text;
}

}  // namespace reprise::insight
