#include "bench/peer.h"

#include <algorithm>
#include <filesystem>
#include <list>
#include <utility>
#include <vector>

#include "base/tokens.h"
#include "bench/client.h"
#include "bench/server_process.h"
#include "bench/workload.h"

namespace reprise::bench {
namespace {

constexpr size_t kDecodeTokens = 128;

struct Contender {
  Contender(std::string label, std::vector<std::string> command)
      : name(std::move(label)), process(std::move(command)), client({.url = process.url()}) {}

  Measurement complete(const Tokens& prompt, size_t tokens) const {
    return client.measure(
        "/v1/completions",
        {{"prompt", prompt}, {"max_tokens", tokens}, {"temperature", 0}, {"ignore_eos", true}});
  }

  void time(const Tokens& prompt) {
    const Measurement run = complete(prompt, 1 + kDecodeTokens);
    if (run.prompt_tokens != prompt.size() || run.cached_tokens > 0U ||
        run.output_tokens != 1 + kDecodeTokens) {
      throw Error("{} did other work than was asked: {} prompt tokens, {} cached, {} generated",
                  name, run.prompt_tokens, run.cached_tokens.value_or(0), run.output_tokens);
    }
    prefill.push_back(1000 * static_cast<double>(prompt.size()) / run.ttft_ms);
    decode.push_back(1000 * static_cast<double>(kDecodeTokens) / (run.total_ms - run.ttft_ms));
  }

  std::string name;
  ServerProcess process;
  Client client;
  std::vector<double> prefill;
  std::vector<double> decode;
};

}  // namespace

Json run_peer(const PeerOptions& options) {
  const std::string threads = std::to_string(options.threads);
  const std::string context = std::to_string(options.depth + (2 * kDecodeTokens));
  std::list<Contender> contenders;
  contenders.emplace_back(
      "reprise", std::vector<std::string>{options.program, "serve", options.model, "--threads",
                                          threads, "--ctx-size", context});
  // Which setting is faster depends on the CPU and the work, so the peer gets the better of both.
  for (const std::string flash : {"on", "off"}) {
    contenders.emplace_back(
        "llama-server -fa " + flash,
        std::vector<std::string>{std::filesystem::absolute(options.peer), "-m", options.model, "-t",
                                 threads, "-tb", threads, "-c", context, "-np", "1", "-ngl", "0",
                                 "--cache-ram", "0", "-fa", flash});
  }

  const Json text = {{"content", skill_text("one", options.depth / 8)}};
  auto prompt = contenders.front().client.post("/tokenize", text).at("tokens").get<Tokens>();
  prompt.resize(options.depth);
  for (const Contender& contender : contenders) contender.complete({prompt[1], prompt[2]}, 4);
  for (size_t round = 0; round < options.rounds; ++round) {
    fmt::println(stderr, "Round {} of {}", round + 1, options.rounds);
    // A first token of its own makes each round's prompt cold.
    prompt[0] = static_cast<Token>(std::ranges::max(prompt) - 1 - static_cast<Token>(round));
    for (Contender& contender : contenders) contender.time(prompt);
  }

  Json report = {{"model", options.model}, {"depth", options.depth}, {"threads", options.threads}};
  for (const auto& [work, speeds] :
       {std::pair{"prefill", &Contender::prefill}, {"decode", &Contender::decode}}) {
    double best_peer = 0;
    for (const Contender& contender : contenders) {
      const double speed = median(contender.*speeds);
      report["tokens_per_second"][contender.name][work] = speed;
      if (&contender != &contenders.front()) best_peer = std::max(best_peer, speed);
    }
    report["ratio"][work] = median(contenders.front().*speeds) / best_peer;
  }
  return report;
}

std::string peer_table(const Json& report) {
  std::string table = fmt::format("{:<28}{:>10}{:>10}\n", "tokens a second", "prefill", "decode");
  const auto add_row = [&](std::string_view name, const Json& row, int digits) {
    table += fmt::format("{:<28}{:>10.{}f}{:>10.{}f}\n", name, row.at("prefill").get<double>(),
                         digits, row.at("decode").get<double>(), digits);
  };
  for (const auto& [name, row] : report.at("tokens_per_second").items()) add_row(name, row, 1);
  add_row("ratio to the peer's best", report.at("ratio"), 2);
  return table +
         fmt::format("\nMedians. A cold prompt of {} tokens, then {} generated, on {} threads.",
                     report.at("depth").get<size_t>(), kDecodeTokens,
                     report.at("threads").get<size_t>());
}

}  // namespace reprise::bench
