#include "bench/peer.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <limits>
#include <list>
#include <utility>
#include <vector>

#include "base/tokens.h"
#include "bench/machine.h"
#include "bench/token_work.h"
#include "bench/workload.h"

namespace reprise::bench {
namespace {

constexpr size_t kDecodeTokens = 128;
constexpr size_t kOtherTokens = 512;

struct Contender : OwnServer {
  explicit Contender(Rival rival)
      : OwnServer(std::move(rival.command)), name(std::move(rival.name)) {}

  // The bias makes every server generate whole characters and no end, whatever its rounding.
  // Several choices draw from two tokens, so that they part.
  Measurement complete(const Tokens& prompt, size_t tokens, size_t choices = 1) const {
    Json bias = {{std::to_string(prompt[1]), 100}};
    if (choices > 1) bias[std::to_string(prompt[2])] = 100;
    try {
      return client.measure("/v1/completions", {{"prompt", prompt},
                                                {"max_tokens", tokens},
                                                {"n", choices},
                                                {"temperature", choices > 1 ? 2 : 0},
                                                {"ignore_eos", true},
                                                {"logit_bias", bias}});
    } catch (const Error& error) {
      throw Error("{}: {}", name, error.what());
    }
  }

  // Prefill is timed until every stream has its first token. Decoding is timed in a second wave on
  // the same prompts, now cached, so that no stream's prefill falls into it.
  void time(const std::vector<Tokens>& prompts, size_t choices) {
    const auto streams = static_cast<double>(prompts.size());
    const std::vector<Measurement> cold = wave(prompts, 1, 1);
    if (std::ranges::any_of(cold, [](const Measurement& run) { return run.cached_tokens > 0U; })) {
      throw Error("{} had a cold prompt in its cache", name);
    }
    prefill.push_back(1000 * streams * static_cast<double>(prompts.front().size()) /
                      std::ranges::max(cold, {}, &Measurement::ttft_ms).ttft_ms);
    double speed = 0;
    for (const Measurement& run : wave(prompts, 1 + kDecodeTokens, choices))
      speed += 1000 * static_cast<double>(choices * kDecodeTokens) / (run.total_ms - run.ttft_ms);
    decode.push_back(speed);
  }

  std::vector<Measurement> wave(const std::vector<Tokens>& prompts, size_t tokens,
                                size_t choices) const {
    std::vector<std::future<Measurement>> pending;
    pending.reserve(prompts.size());
    for (const Tokens& prompt : prompts)
      pending.push_back(
          std::async(std::launch::async, [&] { return complete(prompt, tokens, choices); }));
    std::vector<Measurement> runs;
    for (auto& future : pending) {
      const Measurement& run = runs.emplace_back(future.get());
      // llama-server gives the usage of each choice apart.
      if (run.prompt_tokens != prompts.front().size() ||
          (run.output_tokens != tokens && run.output_tokens != choices * tokens)) {
        throw Error("{} did other work than was asked: {} prompt tokens, {} generated", name,
                    run.prompt_tokens, run.output_tokens);
      }
    }
    return runs;
  }

  std::string name;
  std::vector<double> prefill;
  std::vector<double> decode;
};

// How near a server comes to each limit of the machine. Eight-bit products may pass the peak, which
// is that of F32.
Json shares_of(const PeerOptions& options, const TokenWork& work, const MachineLimits& limits,
               const Json& speeds) {
  const auto depth = static_cast<double>(options.depth);
  const double seen = depth + (0.5 * kDecodeTokens);
  const auto streams = static_cast<double>(options.streams);
  const double step_bytes =
      work.weight_bytes +
      (work.position_bytes * (streams * seen - (options.shared ? (streams - 1) * depth : 0)));
  const double decode = speeds.at("decode");
  return {{"prefill_of_peak",
           speeds.at("prefill").get<double>() *
               (work.layer_multiply_adds + (work.position_multiply_adds * depth / 2)) /
               limits.multiply_adds},
          {"decode_of_peak", decode *
                                 (work.layer_multiply_adds + work.output_multiply_adds +
                                  (work.position_multiply_adds * seen)) /
                                 limits.multiply_adds},
          {"decode_of_bandwidth", decode / streams * step_bytes / limits.bytes}};
}

}  // namespace

Json run_peer(const PeerOptions& options) {
  const MachineLimits limits = MachineLimits::measure(options.launch.threads);
  const TemporaryFolder folder(options.launch.cache_folder);
  std::list<Contender> contenders;
  std::vector<std::string> flags;
  if (options.kv_type) flags = {"--kv-type", ggml_type_name(*options.kv_type)};
  contenders.emplace_back(options.ours(folder.path(), flags));
  const size_t context = options.depth + (2 * kDecodeTokens);
  for (Rival& peer : options.peers(options.streams, context, {"--cache-ram", "0"}))
    contenders.emplace_back(std::move(peer));

  const Json text = {{"content", skill_text("one", std::max(options.depth, kOtherTokens) / 12)}};
  const auto sample = contenders.front().client.post("/tokenize", text).at("tokens").get<Tokens>();
  // A first token of its own makes each prompt cold.
  Token opening = std::ranges::max(sample);
  const auto cold_prompt = [&](size_t length) {
    Tokens prompt(sample.data(), sample.data() + length);
    prompt[0] = opening = opening > 0 ? opening - 1 : std::ranges::max(sample);
    return prompt;
  };
  for (size_t other = 0; other <= options.others; ++other) {
    const Tokens prompt = cold_prompt(other == 0 ? 3 : std::min(kOtherTokens, options.depth));
    for (const Contender& contender : contenders) contender.complete(prompt, 4);
  }
  for (size_t round = 0; round < options.rounds; ++round) {
    fmt::println(stderr, "Round {} of {}", round + 1, options.rounds);
    std::vector<Tokens> prompts(options.shared ? 1 : options.streams);
    for (Tokens& prompt : prompts) prompt = cold_prompt(options.depth);
    for (Contender& contender : contenders)
      contender.time(prompts, options.streams / prompts.size());
  }

  Json report = {
      {"model", options.launch.model},
      {"depth", options.depth},
      {"streams", options.streams},
      {"shared", options.shared},
      {"threads", options.launch.threads},
      {"machine",
       {{"multiply_adds_per_second", limits.multiply_adds}, {"bytes_per_second", limits.bytes}}}};
  for (const auto& [work, speeds] :
       {std::pair{"prefill", &Contender::prefill}, {"decode", &Contender::decode}}) {
    double least_ratio = std::numeric_limits<double>::infinity();
    for (const Contender& contender : contenders) {
      report["tokens_per_second"][contender.name][work] = median(contender.*speeds);
      if (&contender == &contenders.front()) continue;
      // Round by round, so that a machine whose speed drifts treats both alike.
      std::vector<double> ratios(options.rounds);
      std::ranges::transform(contenders.front().*speeds, contender.*speeds, ratios.begin(),
                             std::divides());
      report["ratios"][contender.name][work] = median(ratios);
      least_ratio = std::min(least_ratio, median(ratios));
    }
    report["ratio"][work] = least_ratio;
  }
  if (const std::optional<TokenWork> work =
          TokenWork::of(options.launch.model, options.kv_type.value_or(GGML_TYPE_F16)))
    report["shares"] =
        shares_of(options, *work, limits, report.at("tokens_per_second").at("reprise"));
  return report;
}

std::string peer_table(const Json& report) {
  size_t width = 32;
  for (const auto& [name, row] : report.at("ratios").items())
    width = std::max(width, ("ratio to " + name).size());
  std::string table =
      fmt::format("{:<{}}{:>10}{:>10}\n", "tokens a second", width, "prefill", "decode");
  const auto add_row = [&](std::string_view name, const Json& row, int digits) {
    table +=
        fmt::format("{:<{}}{:>10.{}f}{:>10.{}f}\n", name, width, row.at("prefill").get<double>(),
                    digits, row.at("decode").get<double>(), digits);
  };
  for (const auto& [name, row] : report.at("tokens_per_second").items()) add_row(name, row, 1);
  for (const auto& [name, row] : report.at("ratios").items()) add_row("ratio to " + name, row, 2);
  add_row("ratio to the peer's best", report.at("ratio"), 2);
  table += fmt::format(
      "\nMedians. {} at once, {} {} tokens cold, each with {} generated, on {} threads.",
      report.at("streams").get<size_t>(),
      report.at("shared").get<bool>() ? "on the same" : "each on", report.at("depth").get<size_t>(),
      kDecodeTokens, report.at("threads").get<size_t>());
  if (!report.contains("shares")) return table;
  const auto percent = [&](const char* key) {
    return 100 * report.at("shares").at(key).get<double>();
  };
  const auto billions = [&](const char* key) {
    return report.at("machine").at(key).get<double>() / 1e9;
  };
  return table + fmt::format(
                     "\nThey peak at {:.0f} billion F32 multiply-adds and {:.1f} GB a second. "
                     "reprise's prefill is at "
                     "{:.0f}% of the former,\nand its decoding at {:.0f}% of the former and "
                     "{:.0f}% of the latter.",
                     billions("multiply_adds_per_second"), billions("bytes_per_second"),
                     percent("prefill_of_peak"), percent("decode_of_peak"),
                     percent("decode_of_bandwidth"));
}

}  // namespace reprise::bench
