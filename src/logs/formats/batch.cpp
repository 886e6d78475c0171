// The requests and results of OpenAI's Batch API and of Anthropic's Message Batches.
#include "logs/formats.h"

namespace reprise::logs {

std::optional<Reading> read_batch(Json& record) {
  const Json& id = member(record, "custom_id");
  if (id.is_null()) return std::nullopt;
  Entry entry{.key = dump_json(id), .batch = Entry::Batch::kRequest};
  if (record.contains("params")) {
    entry.set_request("/v1/messages", take_member(record, "params"));
  } else if (record.contains("body")) {
    entry.set_request(string_in(member(record, "url")), take_member(record, "body"));
  } else if (record.contains("result")) {
    entry.batch = Entry::Batch::kResult;
    entry.set_response(member(record, "result", "message"));
    const Json& type = member(record, "result", "type");
    if (type != "succeeded") entry.outcome = type == "errored" ? "failed" : "cancelled";
  } else if (record.contains("response")) {
    entry.batch = Entry::Batch::kResult;
    const Json& reply = member(record, "response", "body");
    entry.time = logged_time(any_member(reply, {"created", "created_at"}));
    entry.set_response(reply);
    if (!member(record, "error").is_null()) entry.outcome = "failed";
  } else {
    return std::nullopt;
  }
  return Reading{std::move(entry)};
}

}  // namespace reprise::logs
