#include "bench/peer_report.h"

#include <algorithm>
#include <utility>

#include "bench/token_work.h"
#include "engine/choice.h"

namespace reprise::bench {
namespace {

// How near we come to each limit of the machine.
Json shares_of(const PeerOptions& options, size_t tokens, const TokenWork& work,
               const MachineLimits& limits, const Json& speeds) {
  const auto depth = static_cast<double>(tokens);
  const double seen = depth + (0.5 * kDecodeTokens);
  const auto streams = static_cast<double>(options.streams);
  const double step_bytes = work.step_bytes(seen, streams, options.shared ? depth : 0);
  const double decode = speeds.at("decode");
  const double prefill_rate =
      speeds.at("prefill").get<double>() * work.prefill_multiply_adds(depth);
  const double decode_rate = decode * work.decode_multiply_adds(seen);
  return {{"prefill_of_peak", prefill_rate / limits.multiply_adds},
          {"prefill_of_integer_peak", prefill_rate / limits.integer_multiply_adds},
          {"decode_of_peak", decode_rate / limits.multiply_adds},
          {"decode_of_integer_peak", decode_rate / limits.integer_multiply_adds},
          {"decode_of_bandwidth", decode / streams * step_bytes / limits.bytes}};
}

void add_speeds(size_t depth_index, const Timed& ours, const std::vector<Timed>& baselines,
                Json& report) {
  for (const auto& [work, field] :
       {std::pair{"prefill", &Speeds::prefill}, {"decode", &Speeds::decode}}) {
    const auto add_rounds = [&](const Timed& timed) {
      std::vector<double> rounds;
      for (const Speeds& speeds : timed.depths[depth_index]) rounds.push_back(speeds.*field);
      report["tokens_per_second"][timed.contender.name][work] = median(rounds);
      return rounds;
    };
    const std::vector<double> our_rounds = add_rounds(ours);
    for (const Timed& baseline : baselines) {
      // Round by round, so that a machine whose speed drifts treats both alike.
      std::vector<double> ratios = add_rounds(baseline);
      std::ranges::transform(our_rounds, ratios, ratios.begin(), std::divides());
      const double ratio = median(ratios);
      report["ratios"][baseline.contender.name][work] = ratio;
      keep_least(report["peer_ratios"][baseline.contender.peer][work], ratio);
      keep_least(report["ratio"][work], ratio);
    }
  }
}

std::string depth_table(const Json& report) {
  std::vector<std::pair<std::string, std::string>> rows = {
      {fmt::format("at {} tokens", report.at("depth").get<size_t>()), "   prefill    decode"}};
  const auto add_row = [&](const std::string& name, const Json& row, int digits) {
    rows.emplace_back(name, fmt::format("{:>10}{:>10}", fixed(row.at("prefill"), digits),
                                        fixed(row.at("decode"), digits)));
  };
  for (const auto& [name, row] : report.at("tokens_per_second").items()) add_row(name, row, 1);
  for (const auto& [name, row] : member(report, "peer_ratios").items())
    add_row("ratio to the best of " + name, row, 2);
  if (report.contains("shares")) {
    const auto percent = [&](const std::string& key) {
      const Json& share = member(report.at("shares"), key);
      return share.is_null() ? "-" : fmt::format("{:.0f}%", 100 * share.get<double>());
    };
    for (const auto& [key, name] : {std::pair{"_of_integer_peak", "the integer peak"},
                                    {"_of_peak", "the F32 peak"},
                                    {"_of_bandwidth", "the bandwidth"}}) {
      rows.emplace_back(fmt::format("our share of {}", name),
                        fmt::format("{:>10}{:>10}", percent(fmt::format("prefill{}", key)),
                                    percent(fmt::format("decode{}", key))));
    }
  }
  size_t width = 0;
  for (const auto& [name, cells] : rows) width = std::max(width, name.size());
  std::string table;
  for (const auto& [name, cells] : rows) table += fmt::format("{:<{}}{}\n", name, width, cells);
  return table;
}

}  // namespace

Json peer_report(const PeerOptions& options, const MachineLimits& limits, const Timed& ours,
                 const std::vector<Timed>& baselines) {
  const std::optional<TokenWork> work =
      TokenWork::of(options.launch.model, options.kv_type.value_or(GGML_TYPE_F16));
  Json reports = Json::array();
  for (size_t i = 0; i < options.depths.size(); ++i) {
    Json report = {{"model", options.launch.name},
                   {"depth", options.depths[i]},
                   {"streams", options.streams},
                   {"shared", options.shared},
                   {"threads", options.launch.threads},
                   {"machine",
                    {{"multiply_adds_per_second", limits.multiply_adds},
                     {"integer_multiply_adds_per_second", limits.integer_multiply_adds},
                     {"bytes_per_second", limits.bytes}}}};
    add_speeds(i, ours, baselines, report);
    // The limits are the CPU's.
    if (work && !may_use_gpu(options.launch.engine, {})) {
      const Json speeds = report.at("tokens_per_second").at(ours.contender.name);
      report["shares"] = shares_of(options, options.depths[i], *work, limits, speeds);
    }
    reports.push_back(std::move(report));
  }
  return reports.size() == 1 ? reports.front() : reports;
}

std::string peer_table(const Json& report) {
  const Json reports = report.is_array() ? report : Json::array({report});
  std::string tables;
  for (const Json& depth : reports) tables += depth_table(depth) + "\n";
  const Json& first = reports.front();
  const auto billions = [&](const char* key) {
    return first.at("machine").at(key).get<double>() / 1e9;
  };
  return tables +
         fmt::format(
             "Medians, in tokens a second. {} at once, {} cold prompt, with {} "
             "generated, on {} threads.\nThose peak at {:.0f} billion 8-bit multiply-adds, "
             "{:.0f} billion in F32, and {:.1f} GB a second.",
             first.at("streams").get<size_t>(),
             first.at("shared").get<bool>() ? "on the same" : "each on a", kDecodeTokens,
             first.at("threads").get<size_t>(), billions("integer_multiply_adds_per_second"),
             billions("multiply_adds_per_second"), billions("bytes_per_second"));
}

}  // namespace reprise::bench
