// Claude Code's transcripts. A reply has a line for each of its blocks, and a resumed session may
// repeat the lines of an earlier one.
#include "base/digest.h"
#include "insight/recent.h"
#include "logs/formats.h"
#include "logs/thread.h"

namespace reprise::logs {
namespace {

class ClaudeCode {
 public:
  std::optional<Reading> operator()(Json& record) {
    const Json& type = member(record, "type");
    if (!type.is_string() || !(record.contains("sessionId") || record.contains("leafUuid")) ||
        record.contains("traceId"))
      return std::nullopt;
    Thread& thread = thread_of(record);
    const Json& message = member(record, "message");
    const std::optional<int64_t> time = logged_time(member(record, "timestamp"));
    if (member(record, "subtype") == "compact_boundary" ||
        member(record, "isCompactSummary") == true)
      thread.add_event(Reason::kCompacted, "messages", "");
    if (member(record, "subtype") == "microcompact_boundary")
      thread.add_event(Reason::kHistoryEdited, "messages",
                       "Claude Code has cleared old results of tools.");
    if (type == "user")
      thread.add_input(time,
                       member(record, "isMeta") == true ? Json() : member(message, "content"));
    // Claude Code writes a synthetic reply itself, such as for an error.
    if (type != "assistant" || member(message, "model") == "<synthetic>") return Reading();

    const Json& id =
        message.contains("id") ? message.at("id") : any_member(record, {"requestId", "uuid"});
    Entry entry{.key = "claude " + string_in(id) + string_in(member(record, "requestId")),
                .time = time,
                .client = "claude-cli",
                .api = Api::kMessages};
    entry.set_response(message);
    if (!entry.reported) return Reading();
    thread.set("speed", member(message, "usage", "speed"));
    thread.set("effort", member(record, "effort"));
    thread.set("version", member(record, "version"), Reason::kTextChanged);
    return Reading{thread.reply(std::move(entry))};
  }

 private:
  static uint64_t hash(const std::string& text) { return quick_hash(bytes_of(text)); }

  // A subagent has an id. Older versions gave it none, and only its chain of parents tells it
  // apart.
  Thread& thread_of(const Json& record) {
    const std::string session = "claude " + string_in(member(record, "sessionId"));
    std::string agent;
    if (member(record, "isSidechain") == true) agent = string_in(member(record, "agentId"));
    if (member(record, "isSidechain") == true && agent.empty()) {
      const std::string& own = string_in(member(record, "uuid"));
      const std::string* root = roots_.find(hash(string_in(member(record, "parentUuid"))));
      agent = root != nullptr ? *root : own;
      roots_[hash(own)] = agent;
    }
    Thread& thread = threads_[hash(session + agent)];
    if (thread.id().empty()) thread = Thread(session + agent, agent.empty() ? "" : session);
    return thread;
  }

  insight::Recent<Thread> threads_{size_t{1} << 14U};
  insight::Recent<std::string> roots_{size_t{1} << 14U};
};

}  // namespace

Reader claude_code_reader() {
  return ClaudeCode();
}

}  // namespace reprise::logs
