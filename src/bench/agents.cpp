#include "bench/agents.h"

#include <algorithm>
#include <future>
#include <vector>

#include "base/clock.h"
#include "bench/request_log.h"
#include "protocol/api.h"

namespace reprise::bench {
namespace {

struct Agent {
  // Sends the requests of these turns, each after the reply to the last.
  void run(const RunningContender& server, const Json& reply, size_t first, size_t end) {
    for (size_t turn = first; turn < end; ++turn) {
      Json& body = requests[turn];
      if (is_made_up && turn > 0) {
        Json history = requests[turn - 1].at("messages");
        history.push_back(chat_message("assistant", runs.back().content));
        history.push_back(body.at("messages").back());
        body["messages"] = std::move(history);
      }
      body.update(reply);
      body["max_completion_tokens"] = reply.at("max_tokens");
      const Measurement& run = runs.emplace_back(server.measure(kChatPath, body));
      // A recorded request may force a tool call, which ends its reply.
      if (is_made_up && run.output_tokens != reply.at("max_tokens")) server.did_other_work(run);
    }
  }

  std::vector<Json> requests;
  // Then a request holds only its new message until it is sent.
  bool is_made_up = false;
  std::vector<Measurement> runs;
};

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

std::vector<Agent> recorded_agents(const AgentsOptions& options) {
  std::vector<Agent> agents(options.agents);
  read_request_log(options.log, [&](const LoggedRequest& request) {
    if (api_of(request.path) != Api::kChat)
      throw Error("{} line {} is not a Chat Completions request", options.log, request.line);
    for (size_t i = 0; i < agents.size(); ++i)
      agents[i].requests.push_back(as_sent_by(i, request.body));
  });
  if (agents.front().requests.empty()) throw Error("{} has no requests", options.log);
  return agents;
}

std::vector<Agent> made_up_agents(const AgentsOptions& options, RandomWords& words) {
  const Json system = chat_message("system", words.text(options.prefix_tokens));
  std::vector<Agent> agents(options.agents, {.is_made_up = true});
  for (Agent& agent : agents) {
    for (size_t turn = 0; turn < options.turns; ++turn) {
      const Json user = chat_message("user", words.text(options.turn_tokens));
      agent.requests.push_back({{"messages", Json::array({system, user})}});
    }
  }
  return agents;
}

// A conversation with a long first message and a short second one.
Agent earlier_conversation(size_t tokens, RandomWords& words) {
  constexpr size_t kShortTurn = 32;
  Agent agent{.is_made_up = true};
  for (const size_t length : {tokens, kShortTurn}) {
    const Json user = chat_message("user", words.text(length));
    agent.requests.push_back({{"messages", Json::array({user})}});
  }
  return agent;
}

Json time_return(Agent& earlier, const RunningContender& server, const Json& reply) {
  earlier.run(server, reply, 1, 2);
  const Measurement& run = earlier.runs.back();
  Json back = {{"ttft_ms", run.ttft_ms}, {"computed_tokens", run.computed_tokens()}};
  if (const std::optional<std::string> tier = server.last_tier()) back["tier"] = *tier;
  return back;
}

// The time that a server takes to start is left out.
Json time_run(const AgentsOptions& options, const Contender& contender, std::vector<Agent> agents,
              RandomWords& words) {
  fmt::println(stderr, "Running {}", contender.name);
  const Json reply = words.reply_of(options.reply_tokens);
  const size_t turns = agents.front().requests.size();
  const size_t half = options.restart ? turns / 2 : 0;
  double seconds = 0;
  Agent earlier = earlier_conversation(options.back_tokens, words);
  Json back;
  for (const auto& [first, end] : {std::pair{size_t{0}, half}, {half, turns}}) {
    if (first == end) continue;
    const RunningContender server(contender, words);
    if (options.back_tokens > 0) earlier.run(server, reply, 0, 1);
    const Clock::time_point start = Clock::now();
    std::vector<std::future<void>> pending;
    pending.reserve(agents.size());
    for (Agent& agent : agents)
      pending.push_back(
          std::async(std::launch::async, [&] { agent.run(server, reply, first, end); }));
    for (auto& future : pending) future.get();
    seconds += milliseconds_since(start) / 1000;
    // Whichever agent came first found nothing, unless the server has seen this run before.
    const auto cached = [](const Agent& agent) { return agent.runs.front().cached_tokens; };
    server.require_cold(std::ranges::min_element(agents, {}, cached)->runs.front());
    if (options.back_tokens > 0) back = time_return(earlier, server, reply);
  }

  Totals sums;
  for (const Agent& agent : agents) {
    for (const Measurement& run : agent.runs) sums.add(run);
  }
  Json result = {{"seconds", seconds},
                 {"prompt_tokens", sums.prompt_tokens},
                 {"computed_tokens", sums.prompt_tokens - sums.cached_tokens},
                 {"output_tokens", sums.output_tokens}};
  if (!back.is_null()) result["back"] = std::move(back);
  return result;
}

}  // namespace

Json run_agents(const AgentsOptions& options) {
  for (const Peer& peer : options.peers) {
    if (options.restart && peer.is_url())
      throw Error("--restart cannot restart {}; give its program instead", peer.location);
  }
  const auto template_flag = [&](const char* name) -> std::vector<std::string> {
    if (options.chat_template.empty()) return {};
    return {name, std::filesystem::absolute(options.chat_template)};
  };
  const std::vector<Contender> baselines =
      options.contenders(options.agents + (options.back_tokens > 0 ? 1 : 0), options.context,
                         template_flag("--chat-template-file"));
  RandomWords words(options.launch.model);
  const std::vector<Agent> agents =
      options.log.empty() ? made_up_agents(options, words) : recorded_agents(options);

  Json report = {{"model", options.launch.name},
                 {"requests", agents.front().requests.size()},
                 {"agents", options.agents},
                 {"restart", options.restart}};
  const auto seconds_of = [&](const Contender& contender) -> double {
    return (report["servers"][contender.name] = time_run(options, contender, agents, words))
        .at("seconds");
  };
  const TemporaryFolder folder(options.launch.cache_folder);
  const double ours = seconds_of(options.ours(folder.path(), template_flag("--chat-template")));
  for (const Contender& baseline : baselines) {
    const double ratio = seconds_of(baseline) / ours;
    keep_least(report["peer_ratios"][baseline.peer], ratio);
    keep_least(report["ratio"], ratio);
  }
  return report;
}

std::string agents_table(const Json& report) {
  constexpr const char* kRow = "{:<{}}{:>10}{:>10}{:>10}{:>10}\n";
  size_t width = 0;
  for (const auto& [name, row] : report.at("servers").items()) width = std::max(width, name.size());
  std::string table = fmt::format(kRow, "", width, "seconds", "prompt", "computed", "output");
  for (const auto& [name, row] : report.at("servers").items()) {
    table += fmt::format(kRow, name, width, fixed(row.at("seconds"), 1),
                         dump_json(row.at("prompt_tokens")), dump_json(row.at("computed_tokens")),
                         dump_json(row.at("output_tokens")));
  }
  for (const auto& [name, row] : report.at("servers").items()) {
    if (!row.contains("back")) continue;
    const Json& back = row.at("back");
    table += fmt::format("\nBack on {}: {:.0f} ms to the first token, with {} computed{}.", name,
                         back.at("ttft_ms").get<double>(), dump_json(back.at("computed_tokens")),
                         back.contains("tier")
                             ? " and the rest from as far as " + back.at("tier").get<std::string>()
                             : "");
  }
  for (const auto& [name, ratio] : member(report, "peer_ratios").items()) {
    table += fmt::format("\nreprise is {:.2f} times as fast as the best of {}.",
                         ratio.get<double>(), name);
  }
  return table;
}

}  // namespace reprise::bench
