#include "bench/agents.h"

#include <algorithm>
#include <future>
#include <limits>
#include <span>
#include <vector>

#include "base/clock.h"
#include "bench/request_log.h"
#include "protocol/api.h"

namespace reprise::bench {
namespace {

// Agents share their system prompt and tools, and part at the first thing that a user says.
Json as_sent_by(size_t agent, Json body) {
  for (Json& message : body["messages"]) {
    if (member(message, "role") != "user") continue;
    Json& content = message["content"];
    Json& text = content.is_array() && !content.empty() ? content.front()["text"] : content;
    if (text.is_string()) text = fmt::format("Task {}. {}", agent + 1, text.get<std::string>());
    break;
  }
  return body;
}

struct RunTotals {
  // All agents send these requests, each waiting for its replies.
  void add_stretch(const AgentsOptions& options, const Client& client,
                   std::span<const Json> bodies) {
    // Every reply repeats one word, so that each server does the same work and parses no call.
    const Json word = client.post("/tokenize", {{"content", "a"}}).at("tokens").back();
    const Json script = {{"max_tokens", options.reply_tokens},
                         {"max_completion_tokens", options.reply_tokens},
                         {"temperature", 0},
                         {"logit_bias", {{dump_json(word), 100}}}};
    const auto send_all = [&](size_t agent) {
      std::vector<Measurement> runs;
      for (Json body : bodies) {
        body.update(script);
        runs.push_back(client.measure("/v1/chat/completions", as_sent_by(agent, std::move(body))));
      }
      return runs;
    };
    std::vector<std::future<std::vector<Measurement>>> agents(options.agents);
    for (size_t agent = 0; agent < options.agents; ++agent)
      agents[agent] = std::async(std::launch::async, send_all, agent);
    for (auto& agent : agents) {
      for (const Measurement& run : agent.get()) {
        prompt_tokens += run.prompt_tokens;
        computed_tokens += run.prompt_tokens - run.cached_tokens.value_or(0);
        output_tokens += run.output_tokens;
      }
    }
  }

  size_t prompt_tokens = 0;
  size_t computed_tokens = 0;
  size_t output_tokens = 0;
};

// The time that a server takes to start is left out.
Json time_run(const AgentsOptions& options, const Rival& rival, std::span<const Json> bodies) {
  const size_t first = options.restart ? bodies.size() / 2 : 0;
  RunTotals totals;
  double seconds = 0;
  for (const std::span<const Json> stretch : {bodies.first(first), bodies.subspan(first)}) {
    if (stretch.empty()) continue;
    const OwnServer server(rival.command);
    const Clock::time_point start = Clock::now();
    totals.add_stretch(options, server.client, stretch);
    seconds += milliseconds_since(start) / 1000;
  }
  return {{"seconds", seconds},
          {"prompt_tokens", totals.prompt_tokens},
          {"computed_tokens", totals.computed_tokens},
          {"output_tokens", totals.output_tokens}};
}

}  // namespace

Json run_agents(const AgentsOptions& options) {
  std::vector<Json> bodies;
  read_request_log(options.log, [&](LoggedRequest request) {
    if (api_of(request.path) != Api::kChat)
      throw Error("{} line {} is not a Chat Completions request", options.log, request.line);
    bodies.push_back(std::move(request.body));
  });
  if (bodies.empty()) throw Error("{} has no requests", options.log);

  const TemporaryFolder folder(options.launch.cache_folder);
  Json report = {{"model", options.launch.model},
                 {"requests", bodies.size()},
                 {"agents", options.agents},
                 {"restart", options.restart}};
  const auto template_flag = [&](const char* name) -> std::vector<std::string> {
    if (options.chat_template.empty()) return {};
    return {name, std::filesystem::absolute(options.chat_template)};
  };
  const auto seconds_of = [&](const Rival& rival) -> double {
    fmt::println(stderr, "Running {}", rival.name);
    return (report["servers"][rival.name] = time_run(options, rival, bodies)).at("seconds");
  };
  const double ours = seconds_of(options.ours(folder.path(), template_flag("--chat-template")));
  double best = std::numeric_limits<double>::infinity();
  for (const Rival& peer :
       options.peers(options.agents, options.context, template_flag("--chat-template-file")))
    best = std::min(best, seconds_of(peer));
  report["ratio"] = best / ours;
  return report;
}

std::string agents_table(const Json& report) {
  constexpr const char* kRow = "{:<{}}{:>10}{:>10}{:>10}{:>10}\n";
  size_t width = 0;
  for (const auto& [name, row] : report.at("servers").items()) width = std::max(width, name.size());
  std::string table = fmt::format(kRow, "", width, "seconds", "prompt", "computed", "output");
  for (const auto& [name, row] : report.at("servers").items()) {
    table += fmt::format(kRow, name, width, fmt::format("{:.1f}", row.at("seconds").get<double>()),
                         dump_json(row.at("prompt_tokens")), dump_json(row.at("computed_tokens")),
                         dump_json(row.at("output_tokens")));
  }
  return table + fmt::format("\nreprise is {:.2f} times as fast as the peer's best.",
                             report.at("ratio").get<double>());
}

}  // namespace reprise::bench
