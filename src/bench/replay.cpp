#include "bench/replay.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/tokens.h"
#include "bench/request_log.h"

namespace reprise::bench {
namespace {

/// The least that any cache could compute: a prompt's tokens beyond the longest prefix of an
/// earlier one, and at least one.
class LeastWork {
 public:
  size_t add(Tokens prompt) {
    size_t shared = 0;
    const auto next = prompts_.lower_bound(prompt);
    if (next != prompts_.end()) shared = common_prefix(*next, prompt);
    if (next != prompts_.begin()) {
      const size_t before = common_prefix(*std::prev(next), prompt);
      if (before == std::prev(next)->size()) prompts_.erase(std::prev(next));
      shared = std::max(shared, before);
    }
    const size_t fresh = prompt.size() - shared;
    if (fresh > 0) prompts_.insert(std::move(prompt));
    return std::max<size_t>(fresh, 1);
  }

 private:
  std::set<Tokens> prompts_;  // None is a prefix of another.
};

// We tokenise a request of any API, and vLLM a chat request. llama-server renders it first.
std::optional<Tokens> prompt_tokens(const Client& client, const LoggedRequest& request,
                                    size_t expected) {
  Json body = request.body;
  body["model"] = client.model();
  if (request.path.find("/completions") == std::string::npos)
    body = {{"path", request.path}, {"body", std::move(body)}};
  for (const bool renders_first : {false, true}) {
    try {
      if (renders_first) {
        const Json rendered = body.contains("prompt") ? body : client.post("/apply-template", body);
        body = {{"content", member(rendered, "prompt")}, {"add_special", true}};
      }
      const Json tokens = member(client.post("/tokenize", body), "tokens");
      if (tokens.is_array() && tokens.size() == expected) return tokens.get<Tokens>();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the least possible is then unknown.
    }
  }
  return std::nullopt;
}

Json limited(const LoggedRequest& request, size_t max_tokens) {
  Json body = request.body;
  const bool is_responses = request.path.find("/responses") != std::string::npos;
  const char* chat_key =
      body.contains("max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
  body.erase("max_tokens");
  body[is_responses ? "max_output_tokens" : chat_key] = max_tokens;
  return body;
}

// Null if any request lacks the figure.
Json total(const Json& requests, const char* key) {
  size_t sum = 0;
  for (const Json& request : requests) {
    if (request.at(key).is_null()) return nullptr;
    sum += request.at(key).get<size_t>();
  }
  return sum;
}

}  // namespace

Json run_replay(const ReplayOptions& options) {
  // A bad line is found before anything is sent, which would warm the cache for the next try.
  read_request_log(options.log, [](const LoggedRequest&) {});
  const Client client(options.target);
  LeastWork least;
  Json requests = Json::array();
  Json refused = Json::array();
  std::vector<double> ttft;
  read_request_log(options.log, [&](const LoggedRequest& request) {
    try {
      const Measurement run = client.measure(request.path, limited(request, options.max_tokens));
      std::optional<Tokens> tokens = prompt_tokens(client, request, run.prompt_tokens);
      requests.push_back(
          {{"line", request.line},
           {"prompt_tokens", run.prompt_tokens},
           {"cached_tokens", run.cached_tokens ? Json(*run.cached_tokens) : Json()},
           {"computed_tokens", run.cached_tokens ? Json(run.computed_tokens()) : Json()},
           {"least_tokens", tokens ? Json(least.add(std::move(*tokens))) : Json()},
           {"ttft_ms", run.ttft_ms}});
      ttft.push_back(run.ttft_ms);
    } catch (const Refused& refusal) {
      refused.push_back({{"line", request.line}, {"error", refusal.what()}});
    }
  });
  if (requests.empty()) {
    if (refused.empty()) throw Error("{} has no requests", options.log);
    throw Error("all {} requests were refused: {}", refused.size(),
                refused[0].at("error").get<std::string>());
  }

  Json report = {{"model", client.model()}};
  for (const char* key : {"prompt_tokens", "cached_tokens", "computed_tokens", "least_tokens"})
    report[key] = total(requests, key);
  report["ttft_ms"] = median(ttft);
  report["total_ttft_ms"] = std::reduce(ttft.begin(), ttft.end());
  report["requests"] = std::move(requests);
  report["refused"] = std::move(refused);
  return report;
}

std::string replay_table(const Json& report) {
  constexpr const char* kRow = "{:>6}{:>10}{:>10}{:>10}{:>10}{:>10}\n";
  std::string table = fmt::format(kRow, "line", "prompt", "cached", "computed", "least", "TTFT ms");
  const auto add_row = [&](const std::string& label, const Json& row, const char* time) {
    const auto count = [&](const char* key) {
      return row.at(key).is_null() ? "unknown" : dump_json(row.at(key));
    };
    table += fmt::format(kRow, label, count("prompt_tokens"), count("cached_tokens"),
                         count("computed_tokens"), count("least_tokens"), fixed(row.at(time)));
  };
  for (const Json& request : report.at("requests"))
    add_row(dump_json(request.at("line")), request, "ttft_ms");
  add_row("all", report, "total_ttft_ms");

  table += fmt::format("\nThe median time to the first token is {:.0f} ms.",
                       report.at("ttft_ms").get<double>());
  if (!report.at("computed_tokens").is_null() && !report.at("least_tokens").is_null()) {
    table += fmt::format(
        " The server computed {:.3f} times the least possible.",
        report.at("computed_tokens").get<double>() / report.at("least_tokens").get<double>());
  }
  for (const Json& refusal : report.at("refused")) {
    table += fmt::format("\nLine {} was refused: {}", dump_json(refusal.at("line")),
                         refusal.at("error").get<std::string>());
  }
  return table;
}

}  // namespace reprise::bench
