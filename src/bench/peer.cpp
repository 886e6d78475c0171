#include "bench/peer.h"

#include <algorithm>
#include <future>
#include <list>
#include <span>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "bench/peer_report.h"

namespace reprise::bench {
namespace {

constexpr size_t kOtherTokens = 512;

class PeerRun {
 public:
  explicit PeerRun(const PeerOptions& options)
      : options_(options), words_(options.launch.model), prompts_(options.depths.size()) {
    for (size_t i = 0; i < prompts_.size(); ++i) {
      prompts_[i].resize(options.rounds[std::min(i, options.rounds.size() - 1)]);
      for (Round& round : prompts_[i]) {
        round.resize(options.shared ? 1 : options.streams);
        for (Tokens& prompt : round) prompt = words_.tokens(options.depths[i]);
      }
    }
  }

  // These servers run together, and take turns in each round.
  void time(std::span<Timed* const> group) {
    std::list<RunningContender> servers;
    for (Timed* timed : group) {
      timed->depths.resize(prompts_.size());
      const RunningContender& server = servers.emplace_back(timed->contender, words_);
      for (size_t other = 0; other < options_.others; ++other)
        wave(server, {words_.tokens(std::min(kOtherTokens, options_.depths.front()))}, 4, 1);
    }
    for (size_t i = 0; i < prompts_.size(); ++i) {
      for (const Round& round : prompts_[i]) {
        auto server = servers.begin();
        for (Timed* timed : group) {
          const Clock::time_point start = Clock::now();
          const Speeds& speeds = timed->depths[i].emplace_back(time_round(*server++, round));
          fmt::println(stderr, "At {} tokens: prefill {:.1f}, decode {:.1f} on {}",
                       options_.depths[i], speeds.prefill, speeds.decode, timed->contender.name);
          // What a server does after its reply must not slow the next one.
          std::this_thread::sleep_for(
              std::min<Clock::duration>((Clock::now() - start) / 2, std::chrono::seconds(1)));
        }
      }
    }
  }

 private:
  // The prompts that are sent at once.
  using Round = std::vector<Tokens>;

  // Prefill is timed until every stream has its first token. Several streams decode in a second
  // wave on the same prompts, now cached, so that no stream's prefill falls into it.
  Speeds time_round(const RunningContender& server, const Round& round) const {
    const bool is_alone = options_.streams == 1;
    std::vector<Measurement> runs = wave(server, round, is_alone ? 1 + kDecodeTokens : 1, 1);
    for (const Measurement& run : runs) server.require_cold(run);
    Speeds speeds{.prefill = 1000 * static_cast<double>(round.size() * round.front().size()) /
                             std::ranges::max(runs, {}, &Measurement::ttft_ms).ttft_ms};
    const size_t choices = options_.streams / round.size();
    if (!is_alone) runs = wave(server, round, 1 + kDecodeTokens, choices);
    for (const Measurement& run : runs) {
      speeds.decode +=
          1000 * static_cast<double>(choices * kDecodeTokens) / (run.total_ms - run.ttft_ms);
    }
    return speeds;
  }

  std::vector<Measurement> wave(const RunningContender& server, const Round& round, size_t tokens,
                                size_t choices) const {
    const auto complete = [&](const Tokens& prompt) {
      Json body = words_.reply_of(tokens);
      body.update({{"prompt", prompt}, {"n", choices}, {"ignore_eos", true}});
      return server.measure("/v1/completions", body);
    };
    std::vector<std::future<Measurement>> pending;
    pending.reserve(round.size());
    for (const Tokens& prompt : round)
      pending.push_back(std::async(std::launch::async, complete, std::cref(prompt)));
    std::vector<Measurement> runs;
    for (auto& future : pending) {
      const Measurement& run = runs.emplace_back(future.get());
      // llama-server gives the usage of each choice apart.
      if (run.prompt_tokens != round.front().size() ||
          (run.output_tokens != tokens && run.output_tokens != choices * tokens))
        server.did_other_work(run);
    }
    return runs;
  }

  const PeerOptions& options_;
  RandomWords words_;
  // The rounds of each depth.
  std::vector<std::vector<Round>> prompts_;
};

}  // namespace

Json run_peer(const PeerOptions& options) {
  if (options.rounds.size() > options.depths.size())
    throw Error("--rounds has more numbers than --depth");
  const TemporaryFolder folder(options.launch.cache_folder);
  std::vector<std::string> flags;
  if (options.kv_type) flags = {"--kv-type", ggml_type_name(*options.kv_type)};
  Timed ours{options.ours(folder.path(), flags)};
  std::vector<Timed> baselines;
  const size_t context = std::ranges::max(options.depths) + (2 * kDecodeTokens);
  for (Contender& contender : options.contenders(options.streams, context, {"--cache-ram", "0"}))
    baselines.push_back({std::move(contender)});

  PeerRun run(options);
  const MachineLimits limits = MachineLimits::measure(options.launch.threads);
  std::vector<Timed*> all = {&ours};
  for (Timed& baseline : baselines) all.push_back(&baseline);
  const size_t together = options.one_at_a_time ? 1 : all.size();
  for (size_t first = 0; first < all.size(); first += together)
    run.time(std::span(all).subspan(first, together));
  return peer_report(options, limits, ours, baselines);
}

}  // namespace reprise::bench
