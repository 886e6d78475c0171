#include "protocol/question.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/text.h"

namespace reprise {
namespace {

bool has_any(const Json& holder, std::initializer_list<const char*> keys) {
  return std::ranges::any_of(keys, [&](const char* key) {
    const Json& value = member(holder, key);
    return !value.empty() && value != false;
  });
}

const char* obstacle_in(Api api, const Json& body) {
  const Json& own = member(body, "reprise");
  const Json& gemini =
      member(body, body.contains("generation_config") ? "generation_config" : "generationConfig");
  if (member_or<Json>(own, "semantic", true) != true || member(own, "reuse") == "exact")
    return "declined";
  if (api == Api::kCompletions) return "prompt";
  if (has_any(body, {"tools", "functions", "mcp_servers", "web_search_options"})) return "tools";
  // A handle may hold turns too.
  if (has_any(own, {"cache"}) || has_any(body, {"previous_response_id", "conversation", "prompt",
                                                "cachedContent", "cached_content"}))
    return "turns";
  const auto has_several = [](const Json& count) { return !count.is_null() && count != 1; };
  if (has_several(member(body, "n")) || has_several(member(gemini, "candidateCount")) ||
      has_several(member(gemini, "candidate_count")) ||
      has_any(body, {"logprobs", "top_logprobs", "background", "audio"}) ||
      has_any(gemini, {"responseLogprobs", "response_logprobs"}))
    return "settings";
  return nullptr;
}

// The last text of the only message that is not the system's.
Json* question_in(Json& list) {
  if (list.is_string()) return &list;
  if (!list.is_array() || list.empty()) return nullptr;
  const auto is_system = [](const Json& item) {
    return member(item, "role") == "system" || member(item, "role") == "developer";
  };
  Json& last = list.back();
  if (!std::all_of(list.begin(), list.end() - 1, is_system) || !last.is_object() ||
      member_or<Json>(last, "role", "user") != "user")
    return nullptr;
  Json& content = last[last.contains("parts") ? "parts" : "content"];
  if (content.is_string()) return &content;
  if (!content.is_array()) return nullptr;
  const auto part = std::find_if(content.rbegin(), content.rend(),
                                 [](const Json& one) { return member(one, "text").is_string(); });
  return part == content.rend() ? nullptr : &(*part)["text"];
}

}  // namespace

Question read_question(Api api, const Json& body) {
  if (const char* obstacle = obstacle_in(api, body)) return {obstacle};
  Json list = member(body, list_key(api));
  Json* text = question_in(list);
  if (text == nullptr || trim(text->get_ref<const std::string&>()).empty()) return {"turns"};
  Question question{.text = std::exchange(*text, nullptr)};

  // Clients differ in the order of these keys, which means nothing.
  std::map<std::string, Json> rest{{list_key(api), std::move(list)}};
  for (const auto& [key, value] : body.items()) {
    if (key != "stream" && key != "stream_options" && key != "store" && !value.is_null())
      rest.try_emplace(key, value);
  }
  if (Json& own = rest["reprise"]; own.is_object()) own.erase("semantic");
  if (rest["reprise"].empty()) rest.erase("reprise");
  question.context = dump_json(rest);
  return question;
}

void PlainReply::take(const Json& reply_or_event) {
  const Json& data = reply_or_event;
  if (data.is_array()) {
    for (const Json& chunk : data) take(chunk);
    return;
  }
  // One that is approximate already would lose its mark.
  const Json& mark =
      member(member(data.contains("response") ? data.at("response") : data, "reprise"), "reuse");
  is_plain_ &= !Event{"", data}.is_error() && !has_any(data, {"citations"}) &&
               !has_any(mark, {"approximate"});
  for (const Json& choice : member(data, "choices")) take_chat(choice);
  for (const Json& candidate : member(data, "candidates")) take_gemini(candidate);
  if (api_ == Api::kMessages) take_message(data);
  if (api_ == Api::kResponses)
    take_response(data.contains("response") ? data.at("response") : data);
}

std::optional<std::string> PlainReply::text() const {
  return has_ended_ && is_plain_ && !trim(text_).empty() ? std::optional(text_) : std::nullopt;
}

void PlainReply::take_chat(const Json& choice) {
  const Json& message = member(choice, choice.contains("delta") ? "delta" : "message");
  add(member(message, "content"));
  is_plain_ &= !has_any(
      message, {"tool_calls", "function_call", "refusal", "annotations", "audio", "images"});
  end(member(choice, "finish_reason"), member(choice, "finish_reason") == "stop");
}

void PlainReply::take_message(const Json& data) {
  const auto take_block = [&](const Json& block) {
    const Json& type = member(block, "type");
    add(member(block, "text"));
    is_plain_ &= (type == "text" || type == "thinking" || type == "redacted_thinking") &&
                 !has_any(block, {"citations"});
  };
  for (const Json& block : member(data, "content")) take_block(block);
  if (data.contains("content_block")) take_block(data.at("content_block"));
  const Json& delta = member(data, "delta");
  add(member(delta, "text"));
  is_plain_ &= !has_any(delta, {"citation"});
  // A stored answer cannot say which stop sequence ended it.
  const Json& reason = member(delta.is_null() ? data : delta, "stop_reason");
  end(reason, reason == "end_turn");
}

void PlainReply::take_response(const Json& response) {
  if (member(response, "status") != "completed") return;
  for (const Json& item : member(response, "output")) {
    if (member(item, "type") == "reasoning") continue;
    is_plain_ &= member(item, "type") == "message";
    for (const Json& part : member(item, "content")) {
      add(member(part, "text"));
      is_plain_ &= member(part, "type") == "output_text" && !has_any(part, {"annotations"});
    }
  }
  has_ended_ = true;
}

void PlainReply::take_gemini(const Json& candidate) {
  for (const Json& part : member(member(candidate, "content"), "parts")) {
    if (member(part, "thought") != true) add(member(part, "text"));
    is_plain_ &= part.contains("text");
  }
  end(member(candidate, "finishReason"), member(candidate, "finishReason") == "STOP");
}

void PlainReply::add(const Json& text) {
  if (text.is_string()) text_ += text.get_ref<const std::string&>();
  is_plain_ &= text.is_string() || text.is_null();
}

void PlainReply::end(const Json& reason, bool is_natural) {
  if (reason.is_null()) return;
  has_ended_ = true;
  is_plain_ &= is_natural;
}

}  // namespace reprise
