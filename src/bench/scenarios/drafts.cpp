#include <array>

#include "bench/scenarios/scenarios.h"

namespace reprise::bench {
namespace {

constexpr const char* kDraftedCode = R"(def load_orders(path, customer=None):
    orders = []
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                order = json.loads(line)
            except ValueError as error:
                raise SystemExit(f"{path}, line {number}: {error}")
            if customer is None or order["customer"] == customer:
                orders.append(order)
    orders.sort(key=lambda order: order["placed_at"])
    return orders
)";

constexpr const char* kRewrittenCode = R"(class RateLimiter:
    """Allows each client a number of requests in a sliding window."""

    def __init__(self, limit, window_seconds=60, clock=time.monotonic):
        self.limit = limit
        self.window_seconds = window_seconds
        self.clock = clock
        self.requests = collections.defaultdict(collections.deque)
        self.lock = threading.Lock()

    def allow(self, client):
        now = self.clock()
        with self.lock:
            times = self.requests[client]
            while times and times[0] <= now - self.window_seconds:
                times.popleft()
            if len(times) >= self.limit:
                logger.warning("%s is over its limit of %d", client, self.limit)
                return False
            times.append(now)
            return True

    def retry_after(self, client):
        with self.lock:
            times = self.requests.get(client)
            if not times or len(times) < self.limit:
                return 0.0
            return max(0.0, times[0] + self.window_seconds - self.clock())
)";

struct DraftTask {
  const char* name;
  std::string question;
  /// How the reply starts, so that a small model sets to work.
  const char* opening;
};

}  // namespace

Json run_drafts(const DraftsOptions& options) {
  const std::string code = fmt::format("```python\n{}```\n", kDraftedCode);
  const std::array<DraftTask, 4> tasks{
      {{"edit", code + "Rename `orders` to `rows`, and give the whole function again.",
        "```python\ndef load_orders(path, customer=None):\n    rows = []"},
       {"rewrite",
        fmt::format(
            "```python\n{}```\nMake the default window 30 seconds, and give the whole class again.",
            kRewrittenCode),
        "```python\nclass RateLimiter:"},
       {"tests", code + "Write unit tests for this function.", "```python\nimport unittest"},
       {"prose", "Tell a long story about a lighthouse.", "Once"}}};
  const Way plain(options.launch, "plain", {"--draft-tokens", "0"});
  std::vector<std::string> flags;
  if (!options.draft_model.empty()) flags = {"--draft-model", options.draft_model};
  const Way guessing(options.launch, "guessing", flags);
  const std::string system = options.depth > 0 ? plain.rules("one", options.depth) : "Be helpful.";

  Json report = {{"model", options.launch.model}, {"depth", options.depth}};
  for (const DraftTask& task : tasks) {
    std::array<double, 2> ms{};
    size_t tokens = 0;
    for (size_t round = 0; round < options.rounds; ++round) {
      // A salt keeps one round's reply from being drafted in the next.
      const Json body = {{"cache_salt", fmt::format("round {}", round)},
                         {"messages",
                          {chat_message("system", system), chat_message("user", task.question),
                           chat_message("assistant", task.opening)}},
                         {"continue_final_message", true},
                         {"max_tokens", 256},
                         {"min_tokens", 8},
                         {"temperature", 0.7},
                         {"seed", round}};
      const Measurement without = plain.client().measure(kChatPath, body);
      const Measurement with = guessing.client().measure(kChatPath, body);
      if (with.content != without.content) throw Error("drafts changed a reply");
      ms[0] += without.total_ms - without.ttft_ms;
      ms[1] += with.total_ms - with.ttft_ms;
      tokens += with.output_tokens - 1;
    }
    report["tasks"][task.name] = {{"plain", 1000 * static_cast<double>(tokens) / ms[0]},
                                  {"guessing", 1000 * static_cast<double>(tokens) / ms[1]},
                                  {"ratio", ms[0] / ms[1]}};
  }
  return report;
}

std::string drafts_table(const Json& report) {
  std::string table =
      fmt::format("{:<16}{:>10}{:>10}{:>8}", "tokens a second", "plain", "guessing", "ratio");
  for (const auto& [name, row] : report.at("tasks").items()) {
    table += fmt::format("\n{:<16}{:>10.1f}{:>10.1f}{:>8.2f}", name, row.at("plain").get<double>(),
                         row.at("guessing").get<double>(), row.at("ratio").get<double>());
  }
  return table;
}

}  // namespace reprise::bench
