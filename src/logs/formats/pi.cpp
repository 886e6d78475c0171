// pi's sessions. A fork's file repeats the entries of its origin, with their ids.
#include "logs/formats.h"
#include "logs/thread.h"

namespace reprise::logs {
namespace {

class Pi {
 public:
  std::optional<Reading> operator()(Json& record) {
    const Json& type = member(record, "type");
    const Json& message = member(record, "message");
    const bool is_message = type == "message" && message.contains("role");
    if (type == "session" && record.contains("id")) {
      thread_ = Thread("pi " + string_in(member(record, "id")));
    } else if (!is_message && !(type.is_string() && record.contains("parentId"))) {
      return std::nullopt;
    }
    if (type == "compaction") thread_.add_event(Reason::kCompacted, "messages", "");
    if (type == "context_edit")
      thread_.add_event(Reason::kHistoryEdited, "messages", "pi has edited the context.");
    if (type == "branch_summary")
      thread_.add_event(Reason::kHistoryTruncated, "messages",
                        "The session went back to an earlier turn.");
    if (type == "thinking_level_change")
      thread_.set("thinkingLevel", member(record, "thinkingLevel"));
    if (!member(message, "toolsAdded").empty() || !member(message, "toolsRemoved").empty())
      thread_.add_event(Reason::kToolsChanged, "tools", "");
    if (member(message, "role") == "user")
      thread_.add_input(std::nullopt, member(message, "content"));
    if (member(message, "role") != "assistant") return Reading();

    const Json& usage = member(message, "usage");
    const auto count = [&](const char* key) { return token_count(member(usage, key)).value_or(0); };
    const Json& stop = member(message, "stopReason");
    // A reply's own time is that of its request.
    const Json& time =
        message.contains("timestamp") ? message.at("timestamp") : member(record, "timestamp");
    Entry entry{.key = "pi " + string_in(member(record, "id")) + dump_json(time),
                .time = logged_time(time),
                .model = model_of("", message),
                .client = "pi",
                .reported = counted_usage(count("input") + count("cacheRead") + count("cacheWrite"),
                                          count("cacheRead"), count("cacheWrite"),
                                          count("cacheWrite1h"), count("output")),
                .outcome = stop == "length" ? "length" : "stop"};
    if (stop == "error") entry.outcome = "failed";
    if (stop == "aborted") entry.outcome = "cancelled";
    for (const char* key : {"provider", "api"}) thread_.set(key, member(message, key));
    return Reading{thread_.reply(std::move(entry))};
  }

 private:
  Thread thread_;
};

}  // namespace

Reader pi_reader() {
  return Pi();
}

}  // namespace reprise::logs
