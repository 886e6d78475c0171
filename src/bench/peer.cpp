#include "bench/peer.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <limits>
#include <list>
#include <utility>
#include <vector>

#include "base/tokens.h"
#include "bench/workload.h"

namespace reprise::bench {
namespace {

constexpr size_t kDecodeTokens = 128;
constexpr size_t kOtherTokens = 512;

struct Contender : OwnServer {
  Contender(std::string label, std::vector<std::string> command)
      : OwnServer(std::move(command)), name(std::move(label)) {}

  // The bias makes every server generate the same tokens, whatever its rounding.
  Measurement complete(const Tokens& prompt, size_t tokens) const {
    try {
      return client.measure("/v1/completions",
                            {{"prompt", prompt},
                             {"max_tokens", tokens},
                             {"temperature", 0},
                             {"ignore_eos", true},
                             {"logit_bias", {{std::to_string(prompt[1]), 100}}}});
    } catch (const Error& error) {
      throw Error("{}: {}", name, error.what());
    }
  }

  // Prefill is timed until every stream has its first token. Decoding is timed in a second wave on
  // the same prompts, now cached, so that no stream's prefill falls into it.
  void time(const std::vector<Tokens>& prompts) {
    const auto streams = static_cast<double>(prompts.size());
    const std::vector<Measurement> cold = wave(prompts, 1);
    if (std::ranges::any_of(cold, [](const Measurement& run) { return run.cached_tokens > 0U; })) {
      throw Error("{} had a cold prompt in its cache", name);
    }
    prefill.push_back(1000 * streams * static_cast<double>(prompts.front().size()) /
                      std::ranges::max(cold, {}, &Measurement::ttft_ms).ttft_ms);
    double speed = 0;
    for (const Measurement& run : wave(prompts, 1 + kDecodeTokens))
      speed += 1000 * kDecodeTokens / (run.total_ms - run.ttft_ms);
    decode.push_back(speed);
  }

  std::vector<Measurement> wave(const std::vector<Tokens>& prompts, size_t tokens) const {
    std::vector<std::future<Measurement>> pending;
    pending.reserve(prompts.size());
    for (const Tokens& prompt : prompts)
      pending.push_back(std::async(std::launch::async, [&] { return complete(prompt, tokens); }));
    std::vector<Measurement> runs;
    for (auto& future : pending) {
      const Measurement& run = runs.emplace_back(future.get());
      if (run.prompt_tokens != prompts.front().size() || run.output_tokens != tokens) {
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

}  // namespace

Json run_peer(const PeerOptions& options) {
  const std::string threads = std::to_string(options.launch.threads);
  const std::string context =
      std::to_string(options.streams * (options.depth + (2 * kDecodeTokens)));
  const TemporaryFolder folder(options.launch.cache_folder);
  std::list<Contender> contenders;
  contenders.emplace_back("reprise", options.launch.command(folder.path()));
  // Which setting is faster depends on the CPU and the work, so the peer gets the better of both.
  for (const std::string flash : {"on", "off"}) {
    contenders.emplace_back("llama-server -fa " + flash,
                            std::vector<std::string>{
                                std::filesystem::absolute(options.peer), "-m", options.launch.model,
                                "-t", threads, "-tb", threads, "-c", context, "-np",
                                std::to_string(options.streams), "--cache-ram", "0", "-fa", flash});
  }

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
    const Tokens prompt = cold_prompt(other == 0 ? 2 : std::min(kOtherTokens, options.depth));
    for (const Contender& contender : contenders) contender.complete(prompt, 4);
  }
  for (size_t round = 0; round < options.rounds; ++round) {
    fmt::println(stderr, "Round {} of {}", round + 1, options.rounds);
    std::vector<Tokens> prompts(options.streams);
    for (Tokens& prompt : prompts) prompt = cold_prompt(options.depth);
    for (Contender& contender : contenders) contender.time(prompts);
  }

  Json report = {{"model", options.launch.model},
                 {"depth", options.depth},
                 {"streams", options.streams},
                 {"threads", options.launch.threads}};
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
  return report;
}

std::string peer_table(const Json& report) {
  std::string table = fmt::format("{:<32}{:>10}{:>10}\n", "tokens a second", "prefill", "decode");
  const auto add_row = [&](std::string_view name, const Json& row, int digits) {
    table += fmt::format("{:<32}{:>10.{}f}{:>10.{}f}\n", name, row.at("prefill").get<double>(),
                         digits, row.at("decode").get<double>(), digits);
  };
  for (const auto& [name, row] : report.at("tokens_per_second").items()) add_row(name, row, 1);
  for (const auto& [name, row] : report.at("ratios").items()) add_row("ratio to " + name, row, 2);
  add_row("ratio to the peer's best", report.at("ratio"), 2);
  return table +
         fmt::format("\nMedians. {} at once, each {} tokens cold and {} generated, on {} threads.",
                     report.at("streams").get<size_t>(), report.at("depth").get<size_t>(),
                     kDecodeTokens, report.at("threads").get<size_t>());
}

}  // namespace reprise::bench
