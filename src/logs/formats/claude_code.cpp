// Claude Code's transcripts. A reply has a line for each of its blocks, and a resumed session may
// repeat the lines of an earlier one.
#include "base/digest.h"
#include "base/text.h"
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
    if (member(record, "attachment", "type") == "model_call") return read_own_call(record);
    if (type == "api-request-shape" || type == "api-request") note_shape(record);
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
    entry = thread.reply(std::move(entry));
    if (const Shape* shape = shapes_.find(hash(string_in(member(record, "requestRef"))))) {
      entry.turn->tools = shape->tools;
      entry.turn->system = shape->system;
    }
    return Reading{std::move(entry)};
  }

 private:
  // What a request had before its messages, in brief.
  struct Shape {
    std::string tools;
    std::string system;
  };

  static uint64_t hash(const std::string& text) { return quick_hash(bytes_of(text)); }

  // Newer versions write each shape once. A request names its shape, and a reply its request.
  void note_shape(const Json& record) {
    const uint64_t name = hash(string_in(member(record, "shapeHash")));
    if (const Json& shape = member(record, "shape"); shape.is_object()) {
      const auto digest = [&](const char* part) {
        return fmt::format("digest {:08x}", hash(dump_json(member(shape, part))) >> 32U);
      };
      std::string tools = digest("tools");
      for (const Json& tool : member(shape, "tools"))
        tools += ", " + string_in(member(tool, "name"));
      shapes_[name] = {excerpt(tools), digest("system")};
    } else if (const Shape* known = shapes_.find(name)) {
      Shape copy = *known;
      shapes_[hash(string_in(member(record, "id")))] = std::move(copy);
    }
  }

  // A call that is no turn, such as for a summary, has a line for what was sent and one for what
  // came.
  Reading read_own_call(const Json& record) {
    const Json& call = member(record, "attachment");
    const std::string source = excerpt(string_in(member(call, "source")));
    const std::string session = "claude " + string_in(member(record, "sessionId"));
    Entry& entry = own_calls_[hash(session + source)];
    if (call.contains("sent")) {
      entry = {.time = logged_time(member(record, "timestamp")),
               .model = model_of("", member(call, "sent"))};
    }
    const Json& came = member(call, "came");
    entry.set_response(came);
    if (!entry.reported) return {};
    entry.key = "claude call " + string_in(member(record, "uuid"));
    entry.client = "claude-cli";
    entry.api = Api::kMessages;
    entry.turn = {.thread = session + source, .parent = session, .title = "Claude Code: " + source};
    return {std::exchange(entry, {})};
  }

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
  insight::Recent<Shape> shapes_{size_t{1} << 16U};
  insight::Recent<Entry> own_calls_{size_t{1} << 10U};
};

}  // namespace

Reader claude_code_reader() {
  return ClaudeCode();
}

}  // namespace reprise::logs
