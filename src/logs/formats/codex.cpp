// Codex CLI's rollouts. A fork's file repeats the lines of its origin after its own first line.
#include "base/text.h"
#include "logs/formats.h"
#include "logs/thread.h"

namespace reprise::logs {
namespace {

class Codex {
 public:
  std::optional<Reading> operator()(Json& record) {
    const Json& type = member(record, "type");
    const Json& payload = member(record, "payload");
    if (!type.is_string() || !payload.is_object()) return std::nullopt;
    const std::optional<int64_t> time = logged_time(member(record, "timestamp"));
    const Json& kind = member(payload, "type");
    if (type == "session_meta") begin(payload);
    if (type == "turn_context") {
      model_ = model_of("", payload);
      thread_.set("reasoning.effort", member(payload, "effort"));
    }
    if (type == "compacted") thread_.add_event(Reason::kCompacted, "input", "");
    if (kind == "thread_rolled_back")
      thread_.add_event(Reason::kHistoryTruncated, "input", "Turns were rolled back.");
    if (type == "response_item" && member(payload, "role") == "user")
      thread_.add_input(time, member(payload, "content"));
    if (kind == "user_message") thread_.add_input(time, member(payload, "message"));

    // Newer versions have a record for each response. All have an event with the running totals,
    // which they repeat whenever the rate limits change.
    if (type == "token_usage_record") {
      has_records_ = true;
      return reply(string_in(member(payload, "response_id")), time, member(payload, "usage"));
    }
    const Json& info = member(payload, "info");
    if (kind != "token_count" || has_records_ || !info.is_object()) return Reading();
    return reply(origin_ + dump_json(member(info, "total_token_usage")), time,
                 member(info, "last_token_usage"));
  }

 private:
  void begin(const Json& meta) {
    origin_ = string_in(member(meta, "id"));
    const bool is_copy = origin_ == forked_from_ && !origin_.empty();
    forked_from_ = string_in(member(meta, "forked_from_id"));
    if (is_copy || thread_.id() == "codex " + origin_) return;
    const std::string& parent =
        string_in(member(member(meta, "source", "subagent"), "thread_spawn", "parent_thread_id"));
    thread_ = Thread("codex " + origin_, parent.empty() ? "" : "codex " + parent);
    client_ = excerpt(string_in(member(meta, "originator")));
    has_records_ = false;
  }

  Reading reply(const std::string& id, std::optional<int64_t> time, const Json& usage) {
    const auto count = [&](const char* key) { return token_count(member(usage, key)).value_or(0); };
    Entry entry{
        .key = "codex " + (id.empty() ? origin_ + std::to_string(time.value_or(0)) : id),
        .time = time,
        .model = model_,
        .client = client_,
        .api = Api::kResponses,
        .reported = counted_usage(count("input_tokens"), count("cached_input_tokens"),
                                  count("cache_write_input_tokens"), 0, count("output_tokens")),
        .outcome = "stop"};
    return entry.reported ? Reading{thread_.reply(std::move(entry))} : Reading();
  }

  Thread thread_;
  std::string origin_;  // The session that has written the lines that are being read.
  std::string forked_from_;
  std::string model_;
  std::string client_ = "codex";
  bool has_records_ = false;
};

}  // namespace

Reader codex_reader() {
  return Codex();
}

}  // namespace reprise::logs
