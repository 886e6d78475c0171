#include "bench/scenarios/way.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>
#include <utility>

#include "bench/workload.h"

namespace reprise::bench {
namespace {

std::vector<std::string> without_disk(std::vector<std::string> flags) {
  flags.insert(flags.end(), {"--cache-disk", "0"});
  return flags;
}

}  // namespace

Way::Way(const Launch& launch, std::string name, std::vector<std::string> flags)
    : name_(std::move(name)),
      folder_(launch.cache_folder),
      server_(launch.command(folder_.path(), without_disk(std::move(flags)))) {
  fmt::println(stderr, "Running {}", name_);
}

std::string Way::rules(const std::string& edition, size_t tokens) const {
  constexpr size_t kLeastRuleTokens = 12;
  const auto counts = std::views::iota(size_t{2}, 3 + (tokens / kLeastRuleTokens));
  const auto over = std::ranges::partition_point(counts, [&](size_t count) {
    return client().tokenize({{"content", skill_text(edition, count)}}).size() <= tokens;
  });
  return skill_text(edition, 1 + static_cast<size_t>(over - counts.begin()));
}

Measurement Way::send(Json body, bool uncounted) {
  body.update({{"max_tokens", 1}, {"temperature", 0}});
  const Measurement run = client().measure(kChatPath, std::move(body));
  if (uncounted) {
    computed_before_ = computed_tokens();
  } else {
    totals_.add(run);
  }
  return run;
}

size_t Way::computed_tokens() const {
  client().get("/v1/cache/summary");  // It answers once all requests are in the log.
  const std::string text = log();
  size_t sum = 0;
  for (const std::string key : {" computed=", " idle="}) {
    for (size_t at = 0; (at = text.find(key, at)) != std::string::npos;)
      sum += std::strtoul(&text[at += key.size()], nullptr, 10);
  }
  return sum;
}

Json& Way::add_to(Json& report) const {
  const std::vector<double>& times = totals_.ttft_ms;
  const double waited = std::accumulate(times.begin(), times.end(), 0.0);
  return report["ways"][name_] = {{"requests", times.size()},
                                  {"prompt_tokens", totals_.prompt_tokens},
                                  {"cached_tokens", totals_.cached_tokens},
                                  {"computed_tokens", computed_tokens() - computed_before_},
                                  {"ttft_ms", median(times)},
                                  {"mean_ttft_ms", waited / static_cast<double>(times.size())},
                                  {"longest_ttft_ms", std::ranges::max(times)}};
}

std::string ways_table(const Json& report) {
  constexpr const char* kRow = "{:<16}{:>9}{:>11}{:>8}{:>10}{:>24}{:>9}{:>9}";
  std::string table = fmt::format(kRow, "way", "requests", "prompt", "cached", "computed",
                                  "first token, ms: median", "mean", "longest");
  for (const auto& [name, way] : member(report, "ways").items()) {
    const double hit_ratio =
        way.at("cached_tokens").get<double>() / way.at("prompt_tokens").get<double>();
    table +=
        '\n' + fmt::format(kRow, name, fixed(way.at("requests")), fixed(way.at("prompt_tokens")),
                           fmt::format("{:.1f}%", 100 * hit_ratio),
                           fixed(way.at("computed_tokens")), fixed(way.at("ttft_ms")),
                           fixed(way.at("mean_ttft_ms")), fixed(way.at("longest_ttft_ms")));
  }
  for (const Json& note : member(report, "notes")) table += '\n' + note.get<std::string>();
  return table;
}

}  // namespace reprise::bench
