#include "protocol/upstream/answer_reader.h"

#include "protocol/events.h"
#include "protocol/field.h"

namespace reprise {

void AnswerReader::take(const Json& reply_or_event) {
  const Json& data = reply_or_event;
  if (data.is_array()) {
    for (const Json& chunk : data) take(chunk);
    return;
  }
  is_plain_ &= !is_error_reply(data) && !has_any(data, {"citations"});
  for (const Json& choice : member(data, "choices")) take_chat(choice);
  for (const Json& candidate : member(data, "candidates")) take_gemini(candidate);
  if (api_ == Api::kMessages) take_message(data);
  if (api_ == Api::kResponses) take_response(reply_in(data));
}

std::optional<Delta> AnswerReader::answer() const {
  if (!has_ended_ || !is_plain_) return std::nullopt;
  return Delta{.parts = {{.text = text_}}, .finish = Finish::kStop};
}

void AnswerReader::take_chat(const Json& choice) {
  const Json& message = member(choice, choice.contains("delta") ? "delta" : "message");
  add(member(message, "content"));
  is_plain_ &= !has_any(
      message, {"tool_calls", "function_call", "refusal", "annotations", "audio", "images"});
  end(member(choice, "finish_reason"), member(choice, "finish_reason") == "stop");
}

void AnswerReader::take_message(const Json& data) {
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

void AnswerReader::take_response(const Json& response) {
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

void AnswerReader::take_gemini(const Json& candidate) {
  for (const Json& part : member(candidate, "content", "parts")) {
    if (member(part, "thought") != true) add(member(part, "text"));
    is_plain_ &= part.contains("text");
  }
  end(member(candidate, "finishReason"), member(candidate, "finishReason") == "STOP");
}

void AnswerReader::add(const Json& text) {
  constexpr size_t kMostBytes = size_t{16} << 20U;
  is_plain_ &= (text.is_string() || text.is_null()) && text_.size() < kMostBytes;
  if (is_plain_ && text.is_string()) text_ += text.get_ref<const std::string&>();
}

void AnswerReader::end(const Json& reason, bool is_natural) {
  if (reason.is_null()) return;
  has_ended_ = true;
  is_plain_ &= is_natural;
}

}  // namespace reprise
