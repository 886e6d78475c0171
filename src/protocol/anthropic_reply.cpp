#include "protocol/anthropic_reply.h"

#include <array>
#include <utility>

#include "protocol/errors.h"

namespace reprise::anthropic {
namespace {

using Kind = Part::Kind;

// We read no signature, and clients drop a thinking block that has none.
constexpr const char* kSignature = "cmVwcmlzZQ==";

// The three counts of the prompt do not overlap.
Json counts_json(const Usage& usage) {
  return {{"input_tokens", usage.plain_tokens()},
          {"cache_creation_input_tokens", usage.written_tokens},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"cache_creation",
           {{"ephemeral_5m_input_tokens", usage.written_tokens - usage.long_written_tokens},
            {"ephemeral_1h_input_tokens", usage.long_written_tokens}}},
          {"output_tokens", usage.completion_tokens}};
}

Json usage_json(const Usage& usage) {
  Json json = counts_json(usage);
  for (const Usage& summary : usage.summaries)
    json["iterations"].emplace_back(counts_json(summary))["type"] = "compaction";
  if (!usage.summaries.empty() && usage.prompt_tokens > 0)
    json["iterations"].emplace_back(counts_json(usage))["type"] = "message";
  return json;
}

// It speaks of changes to the request alone.
Json diagnostics_json(const Comparison& comparison) {
  constexpr std::array kTypes = {"unavailable", "tools_changed", "system_changed",
                                 "messages_changed"};
  Json reason = {{"type", "previous_message_not_found"}};
  if (comparison.found && !comparison.miss) return nullptr;
  if (const std::optional<Miss>& miss = comparison.miss) {
    reason["type"] = kTypes[static_cast<size_t>(miss->area)];
    if (miss->area != Miss::Area::kSettings)
      reason["cache_missed_input_tokens"] = miss->lost_tokens;
  }
  return {{"cache_miss_reason", std::move(reason)}};
}

Json stop_json(const Delta& delta) {
  constexpr std::array kReasons = {
      "end_turn",  "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded",
      "compaction"};
  return {
      {"stop_reason", delta.finish ? Json(kReasons[static_cast<size_t>(*delta.finish)]) : Json()},
      {"stop_sequence", delta.finish == Finish::kStopString ? Json(delta.stop_string) : Json()}};
}

Json block_json(const Part& part, const char* signature) {
  if (part.kind == Kind::kText) return {{"type", "text"}, {"text", part.text}};
  if (part.kind == Kind::kReasoning)
    return {{"type", "thinking"}, {"thinking", part.text}, {"signature", signature}};
  if (part.kind == Kind::kCompaction)
    return {{"type", "compaction"}, {"content", part.text}, {"encrypted_content", part.packed}};
  if (part.kind == Kind::kFound) {
    Json found = Json::array();
    for (const std::string& name : part.found)
      found.push_back({{"type", "tool_reference"}, {"tool_name", name}});
    return {{"type", "tool_search_tool_result"},
            {"tool_use_id", "srvtoolu_" + part.call.id},
            {"content",
             {{"type", "tool_search_tool_search_result"}, {"tool_references", std::move(found)}}}};
  }
  const bool is_ours = part.kind == Kind::kSearch;
  return {{"type", is_ours ? "server_tool_use" : "tool_use"},
          {"id", (is_ours ? "srvtoolu_" : "toolu_") + part.call.id},
          {"name", part.call.name},
          {"input", part.call.arguments.is_object() ? part.call.arguments : Json::object()}};
}

class Writer final : public ReplyWriter {
 public:
  explicit Writer(ReplyHead head) : head_(std::move(head)) {}

  Json whole(std::span<const Delta> replies, const Usage& usage) override {
    Json content = Json::array();
    for (const Part& part : replies.front().parts) content.push_back(block_json(part, kSignature));
    Json message = {{"id", "msg_" + head_.id},
                    {"type", "message"},
                    {"role", "assistant"},
                    {"model", head_.model},
                    {"content", std::move(content)}};
    message.update(stop_json(replies.front()));
    message["usage"] = usage_json(usage);
    if (usage.comparison) message["diagnostics"] = diagnostics_json(*usage.comparison);
    return with_reuse(std::move(message), usage);
  }

  std::string stream_delta(const Delta& delta, const Usage& usage) override {
    std::string events = start(usage);
    for (const Part& part : delta.parts) {
      const bool goes_on = open_ == part.kind;
      if (!goes_on) {
        events += close_block();
        const Part empty{part.kind, "", {part.call.id, part.call.name, Json::object()}, part.found};
        events += block_event("content_block_start", {{"content_block", block_json(empty, "")}});
        open_ = part.kind;
      }
      if (part.kind == Kind::kText) {
        events += block_delta("text_delta", "text", part.text);
      } else if (part.kind == Kind::kReasoning) {
        events += block_delta("thinking_delta", "thinking", part.text);
      } else if (part.kind == Kind::kCompaction) {
        Json all = block_json(part, "");
        all["type"] = "compaction_delta";
        events += block_event("content_block_delta", {{"delta", std::move(all)}});
      } else if (part.kind != Kind::kFound) {
        events += block_delta("input_json_delta", "partial_json",
                              goes_on || part.is_open ? part.text : part.call.text(false));
      }
      if (!part.is_prose() && !part.is_open) events += close_block();
    }
    if (delta.finish) stop_ = stop_json(delta);
    return events;
  }

  std::string keep_alive(const std::optional<Usage>& usage) override {
    return usage ? start(*usage) + typed_event({{"type", "ping"}}) : kKeepAliveComment;
  }

  std::string stream_end(const Usage& usage) override {
    return close_block() +
           typed_event(with_reuse(
               {{"type", "message_delta"}, {"delta", stop_}, {"usage", usage_json(usage)}},
               usage)) +
           typed_event({{"type", "message_stop"}});
  }

  std::string stream_error(const RequestError& error) override {
    return typed_event(anthropic_error(error, head_.id));
  }

 private:
  std::string start(Usage usage) {
    if (std::exchange(started_, true)) return "";
    const Delta nothing;
    usage.completion_tokens = 0;
    return typed_event({{"type", "message_start"}, {"message", whole({&nothing, 1}, usage)}});
  }

  std::string block_event(const char* type, const Json& fields) const {
    Json event = {{"type", type}, {"index", blocks_}};
    event.update(fields);
    return typed_event(event);
  }

  std::string block_delta(const char* type, const char* key, const std::string& text) const {
    return block_event("content_block_delta", {{"delta", {{"type", type}, {key, text}}}});
  }

  std::string close_block() {
    if (!open_) return "";
    std::string events;
    if (open_ == Kind::kReasoning) events = block_delta("signature_delta", "signature", kSignature);
    events += block_event("content_block_stop", Json::object());
    open_.reset();
    ++blocks_;
    return events;
  }

  ReplyHead head_;
  bool started_ = false;
  std::optional<Kind> open_;
  size_t blocks_ = 0;  // Those that are closed.
  Json stop_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_writer(ReplyHead head) {
  return std::make_unique<Writer>(std::move(head));
}

}  // namespace reprise::anthropic
