#include "protocol/responses_reply.h"

#include <array>
#include <utility>

#include "protocol/builtin_tools.h"
#include "protocol/errors.h"

namespace reprise::responses {
namespace {

using Kind = Part::Kind;

// This API has no place for a summary's counts, except in a reply that is nothing else.
Json usage_json(Usage usage) {
  if (usage.prompt_tokens == 0) {
    for (const Usage& summary : usage.summaries) {
      usage.prompt_tokens += summary.prompt_tokens;
      usage.cached_tokens += summary.cached_tokens;
      usage.completion_tokens += summary.completion_tokens;
    }
  }
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details",
           {{"cached_tokens", usage.cached_tokens},
            {"cache_write_tokens", usage.written_tokens},
            {"cache_write_tokens_details",
             {{"ttl_30m_tokens", usage.written_tokens - usage.long_written_tokens},
              {"ttl_12h_tokens", usage.long_written_tokens}}}}},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

Json comparison_json(const Comparison& comparison) {
  constexpr std::array kReasons = {"reasoning_effort_changed", "tools_changed", "input_changed",
                                   "input_changed"};
  if (!comparison.miss)
    return {{"type", comparison.found ? "cache_hit" : "comparison_response_not_found"}};
  const Miss& miss = *comparison.miss;
  return {{"type", "cache_miss"},
          {"reason", miss.reason == Reason::kCompacted ? "context_compacted"
                                                       : kReasons[static_cast<size_t>(miss.area)]},
          {"cache_missed_tokens", miss.lost_tokens},
          {"comparison_reusable_tokens", comparison.earlier_tokens}};
}

Json content_json(Kind kind, const std::string& text) {
  if (kind == Kind::kReasoning) return {{"type", "reasoning_text"}, {"text", text}};
  return {{"type", "output_text"},
          {"text", text},
          {"annotations", Json::array()},
          {"logprobs", Json::array()}};
}

Json found_json(const Tool& tool) {
  Json json = {{"type", tool.custom ? "custom" : "function"},
               {"name", tool.bare_name()},
               {"defer_loading", true}};
  if (tool.description) json["description"] = *tool.description;
  if (!tool.custom) json.update({{"parameters", tool.parameters}, {"strict", tool.strict}});
  if (tool.space.empty()) return json;
  return {{"type", "namespace"},
          {"name", tool.space},
          {"description", ""},
          {"tools", Json::array({std::move(json)})}};
}

const char* status_of(const Part& part) {
  return part.kind == Kind::kCall && part.call.arguments.is_string() ? "incomplete" : "completed";
}

Json compaction_item(const std::string& id, const Part& part) {
  return {{"id", id}, {"type", "compaction"}, {"encrypted_content", part.packed}};
}

class Writer final : public ReplyWriter {
 public:
  Writer(const Request& request, const Json& body, ReplyHead head, Keep keep)
      : request_(request), id_(std::move(head.id)), keep_(std::move(keep)) {
    response_ = {{"id", "resp_" + id_},
                 {"object", "response"},
                 {"created_at", head.created},
                 {"model", head.model},
                 {"status", "in_progress"},
                 {"error", nullptr},
                 {"incomplete_details", nullptr},
                 {"output", Json::array()},
                 {"usage", nullptr},
                 {"store", keep_ != nullptr},
                 {"parallel_tool_calls", request.tool_choice.parallel},
                 {"tool_choice", member_or<Json>(body, "tool_choice", "auto")},
                 {"temperature", nullptr},
                 {"top_p", nullptr}};
    for (const char* key :
         {"temperature", "top_p", "max_output_tokens", "metadata", "previous_response_id",
          "prompt_cache_key", "reasoning", "text", "instructions"})
      response_[key] = member(body, key);
    response_["tools"] = member_or(body, "tools", Json::array());
  }

  Json whole(std::span<const Delta> replies, const Usage& usage) override {
    reply_ = replies.front();
    return finished(usage);
  }

  std::string stream_delta(const Delta& delta, const Usage& /*usage*/) override {
    std::string events = start();
    for (const Part& part : delta.parts) {
      // These items have no events for their pieces, and the last piece has the whole call.
      if (part.is_open && (builtin_of(part) != nullptr || is_search(part))) continue;
      const bool goes_on = is_open_ && reply_.parts.back().kind == part.kind;
      if (!goes_on) events += close_item("completed");
      reply_.add(part);
      if (!goes_on) events += open_item();
      events += text_event("delta", part, goes_on || part.is_open);
      if (!part.is_prose() && !part.is_open) events += close_item(status_of(part));
    }
    reply_.finish = delta.finish;
    return events;
  }

  // Codex CLI's timer counts events, and no comment.
  std::string keep_alive(const std::optional<Usage>& /*usage*/) override {
    return sequence_ == 0 ? start() : event("in_progress", {{"response", brief()}});
  }

  std::string stream_progress(const PrefillProgress& progress) override {
    const std::string events = start();
    return events +
           event("in_progress", {{"response", brief()}, {"prompt_progress", progress.json()}});
  }

  std::string stream_end(const Usage& usage) override {
    const std::string events = close_item(status());
    return events + event(status(), {{"response", finished(usage)}});
  }

  std::string stream_error(const RequestError& error) override {
    const std::string events = start();
    response_["status"] = "failed";
    response_["error"] = openai_error(error).at("error");
    if (error_status(error) >= 500) response_["error"]["code"] = "server_error";
    return events + event("failed", {{"response", response_}});
  }

 private:
  Json brief() const {
    Json response = response_;
    response.update({{"tools", Json::array()}, {"instructions", nullptr}});
    return response;
  }

  const char* status() const {
    const bool only_warms = request_.max_tokens == 0;
    return reply_.finish && is_cut_off(*reply_.finish) && !only_warms ? "incomplete" : "completed";
  }

  Json finished(const Usage& usage) {
    response_["status"] = status();
    if (response_["status"] == "incomplete")
      response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    for (size_t index = 0; index < reply_.parts.size(); ++index) {
      const bool may_be_cut = index + 1 == reply_.parts.size() && reply_.parts[index].is_prose();
      response_["output"].push_back(
          item_json(index, may_be_cut ? status() : status_of(reply_.parts[index])));
    }
    response_["usage"] = usage_json(usage);
    if (usage.comparison)
      response_["prompt_cache_diagnostics"] = comparison_json(*usage.comparison);
    response_ = with_reuse(std::move(response_), usage);
    if (keep_ && !keep_(response_)) response_["store"] = false;
    return std::move(response_);
  }

  const Tool* tool_of(const Part& part) const {
    return find_tool(request_.conversation()->tools, part.call.name);
  }

  bool is_custom(const Part& part) const {
    return part.kind == Kind::kCall && tool_of(part) != nullptr && tool_of(part)->custom;
  }

  // Unfinished arguments fit only the item of a function.
  const Tool* tool_of_whole_call(const Part& part) const {
    return part.kind == Kind::kCall && part.call.arguments.is_object() ? tool_of(part) : nullptr;
  }

  const BuiltinTool* builtin_of(const Part& part) const {
    const Tool* tool = tool_of_whole_call(part);
    return tool != nullptr ? builtin_behind(*tool) : nullptr;
  }

  bool is_search(const Part& part) const {
    return part.kind == Kind::kSearch || part.kind == Kind::kFound ||
           (tool_of_whole_call(part) != nullptr && tool_of(part)->searches);
  }

  Json search_fields(const Part& part) const {
    Json fields = {{"type", part.kind == Kind::kFound ? "tool_search_output" : "tool_search_call"},
                   {"call_id", "call_" + part.call.id},
                   {"execution", part.kind == Kind::kCall ? "client" : "server"}};
    if (part.kind != Kind::kFound) {
      fields["arguments"] = part.call.arguments;
      return fields;
    }
    Json& tools = fields["tools"] = Json::array();
    for (const std::string& name : part.found)
      tools.push_back(found_json(*find_tool(request_.conversation()->tools, name)));
    return fields;
  }

  std::string item_id(size_t index) const {
    constexpr std::array kPrefixes = {"rs", "msg", "fc", "tsc", "tso", "cmp"};
    const Part& part = reply_.parts[index];
    return fmt::format("{}_{}_{}",
                       is_custom(part) ? "ctc" : kPrefixes[static_cast<size_t>(part.kind)], id_,
                       index);
  }

  Json item_json(size_t index, std::string_view state) const {
    const Part& part = reply_.parts[index];
    const bool is_empty = state == "in_progress";
    Json item = {{"id", item_id(index)}, {"type", nullptr}, {"status", state}};
    if (part.kind == Kind::kCompaction) return compaction_item(item_id(index), part);
    if (is_search(part)) {
      item.update(search_fields(part));
      return item;
    }
    if (part.is_prose()) {
      item.update(part.kind == Kind::kText
                      ? Json{{"type", "message"}, {"role", "assistant"}}
                      : Json{{"type", "reasoning"}, {"summary", Json::array()}});
      item["content"] =
          is_empty ? Json::array() : Json::array({content_json(part.kind, part.text)});
      return item;
    }
    const Tool* tool = tool_of(part);
    item["type"] = is_custom(part) ? "custom_tool_call" : "function_call";
    item["call_id"] = "call_" + part.call.id;
    if (const BuiltinTool* builtin = builtin_of(part)) {
      item["type"] = fmt::format("{}_call", builtin->type);
      item[builtin->arguments_key] = part.call.arguments;
      return item;
    }
    item["name"] = tool != nullptr ? tool->bare_name() : part.call.name;
    if (tool != nullptr && !tool->space.empty()) item["namespace"] = tool->space;
    item[is_custom(part) ? "input" : "arguments"] = is_empty ? "" : part.call.text(is_custom(part));
    return item;
  }

  std::string event(const std::string& type, const Json& fields) {
    Json json = {{"type", "response." + type}, {"sequence_number", sequence_++}};
    json.update(fields);
    return typed_event(json);
  }

  // Of the last item.
  std::string item_event(const std::string& type, Json fields) {
    fields["item_id"] = item_id(reply_.parts.size() - 1);
    fields["output_index"] = reply_.parts.size() - 1;
    if (reply_.parts.back().is_prose()) fields["content_index"] = 0;
    return event(type, fields);
  }

  // `stage` is "delta" or "done".
  std::string text_event(const std::string& stage, const Part& part, bool is_piece = false) {
    const auto key = [&](const char* when_done) { return stage == "done" ? when_done : "delta"; };
    if (part.kind == Kind::kReasoning)
      return item_event("reasoning_text." + stage, {{key("text"), part.text}});
    if (part.kind == Kind::kText)
      return item_event("output_text." + stage,
                        {{key("text"), part.text}, {"logprobs", Json::array()}});
    if (part.kind != Kind::kCall || is_search(part) || builtin_of(part) != nullptr) return "";
    if (is_custom(part))
      return item_event("custom_tool_call_input." + stage, {{key("input"), part.call.text(true)}});
    return item_event("function_call_arguments." + stage,
                      {{key("arguments"), is_piece ? part.text : part.call.text(false)},
                       {"name", part.call.name}});
  }

  std::string start() {
    if (sequence_ > 0) return "";
    const std::string created = event("created", {{"response", response_}});
    return created + event("in_progress", {{"response", response_}});
  }

  std::string open_item() {
    is_open_ = true;
    const size_t index = reply_.parts.size() - 1;
    std::string events = event(
        "output_item.added", {{"output_index", index}, {"item", item_json(index, "in_progress")}});
    if (const Part& part = reply_.parts.back(); part.is_prose())
      events += item_event("content_part.added", {{"part", content_json(part.kind, "")}});
    return events;
  }

  std::string close_item(const char* state) {
    if (!std::exchange(is_open_, false)) return "";
    const size_t index = reply_.parts.size() - 1;
    const Part& part = reply_.parts.back();
    std::string events = text_event("done", part);
    if (part.is_prose())
      events += item_event("content_part.done", {{"part", content_json(part.kind, part.text)}});
    return events +
           event("output_item.done", {{"output_index", index}, {"item", item_json(index, state)}});
  }

  const Request& request_;
  std::string id_;
  Keep keep_;
  Json response_;
  Delta reply_;
  bool is_open_ = false;  // The reply's last part.
  size_t sequence_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_writer(const Request& request, const Json& body, ReplyHead head,
                                         Keep keep) {
  return std::make_unique<Writer>(request, body, std::move(head), std::move(keep));
}

Json compacted(const ReplyHead& head, const Part& compaction, const Usage& usage) {
  return {{"id", "resp_" + head.id},
          {"object", "response.compaction"},
          {"created_at", head.created},
          {"output", Json::array({compaction_item("cmp_" + head.id, compaction)})},
          {"usage", usage_json(usage)}};
}

std::string response_of_item(std::string_view item_id) {
  item_id.remove_prefix(item_id.find('_') + 1);
  return fmt::format("resp_{}", item_id.substr(0, item_id.find('_')));
}

}  // namespace reprise::responses
