#include "bench/scenarios/scenarios.h"
#include "bench/workload.h"

namespace reprise::bench {
namespace {

// Both ways keep the prompt within seven eighths of the context, which is the most that the server
// lets it reach.
void converse(Way& way, const CompactionOptions& options, bool slides) {
  const size_t limit = options.context - (options.context / 8);
  Json messages = {chat_message("system", way.rules("one", options.context / 16))};
  for (size_t turn = 0; turn < options.turns; ++turn) {
    messages.push_back(chat_message("user", document_text(turn) + task_text(turn)));
    while (slides && messages.size() > 2 &&
           way.client().tokenize({{"messages", messages}}).size() > limit)
      messages.erase(messages.begin() + 1, messages.begin() + 3);
    way.send({{"messages", messages}, {"reprise", {{"compact_at", slides ? 0 : limit}}}});
    messages.push_back(chat_message("assistant", answer_text(turn)));
  }
}

}  // namespace

Json run_compaction(const CompactionOptions& options) {
  Json report = {{"model", options.launch.model}};
  std::vector<double> computed;
  for (const bool slides : {true, false}) {
    Way way(options.launch, slides ? "sliding_window" : "compacted",
            {"--ctx-size", std::to_string(options.context)});
    converse(way, options, slides);
    Json& row = way.add_to(report);
    size_t summaries = 0;
    size_t written = 0;
    for (std::string page = "/v1/cache/requests"; !page.empty();) {
      const Json records = way.client().get(page);
      for (const Json& record : records.at("data")) {
        if (!record.at("layout").contains("summary_for")) continue;
        ++summaries;
        written += record.at("output_tokens").get<size_t>();
      }
      const Json& before = records.at("before");
      page = before.is_null() ? "" : "/v1/cache/requests?before=" + dump_json(before);
    }
    row.update({{"summaries", summaries},
                {"summary_tokens", written},
                {"computed_tokens", row.at("computed_tokens").get<size_t>() + written}});
    computed.push_back(row.at("computed_tokens"));
  }
  const Json ours = report.at("ways").at("compacted");
  report["saving"] = computed.front() / computed.back();
  report["notes"] = {fmt::format(
      "Compaction computed {:.1f} times fewer tokens, with the {} that it wrote for {} summaries.",
      computed.front() / computed.back(), dump_json(ours.at("summary_tokens")),
      dump_json(ours.at("summaries")))};
  return report;
}

}  // namespace reprise::bench
