#include "bench/scenarios/scenarios.h"
#include "bench/workload.h"

namespace reprise::bench {

Json run_stabilize(const StabilizeOptions& options) {
  Json report = {{"model", options.launch.model}};
  for (const bool stabilizes : {false, true}) {
    Way way(options.launch, stabilizes ? "stabilized" : "as_sent",
            std::vector<std::string>(stabilizes ? 1 : 0, "--stabilize"));
    const std::string policy = way.rules("one", options.policy_tokens);
    for (size_t round = 0; round <= options.rounds; ++round) {
      const std::string system = fmt::format("Current time: 2026-12-30 {:02}:{:02}\n{}",
                                             9 + (round / 60), round % 60, policy);
      way.send(
          {{"messages", {chat_message("system", system), chat_message("user", task_text(round))}}},
          round == 0);
    }
    way.add_to(report);
  }
  report["notes"] = {"A first, cold request is left out."};
  return report;
}

}  // namespace reprise::bench
