#include "protocol/openai_reply.h"

#include <utility>
#include <vector>

#include "base/text.h"
#include "protocol/errors.h"

namespace reprise::openai {
namespace {

Json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details",
           {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", usage.written_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

const char* finish_reason(Finish finish) {
  if (finish == Finish::kToolCalls) return "tool_calls";
  return is_cut_off(finish) ? "length" : "stop";
}

// A token that is only part of a character is spelled out, so that two such tokens stay distinct.
std::string token_text(const std::string& bytes) {
  if (is_utf8(bytes)) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

// An array that is written as it grows, since its items would take ten times their text's memory.
class WrittenArray {
 public:
  void push_back(const Json& item) { text_.append(text_.size() > 1 ? "," : "") += dump_json(item); }
  Json finish() { return verbatim_json(text_ += ']'); }

 private:
  std::string text_ = "[";
};

Json logprob_of(const PieceScore& score) {
  return score.logprob ? Json(*score.logprob) : Json();
}

Json chat_score(const PieceScore& score) {
  return {{"token", token_text(score.bytes)},
          {"logprob", logprob_of(score)},
          {"bytes", std::vector<uint8_t>(score.bytes.begin(), score.bytes.end())}};
}

Json chat_logprobs(const Delta& delta) {
  WrittenArray content;
  for (const TokenScores& scores : delta.scores) {
    Json entry = chat_score(scores.chosen);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const PieceScore& score : scores.top) top.push_back(chat_score(score));
    content.push_back(entry);
  }
  return {{"refusal", nullptr}, {"content", content.finish()}};
}

class Writer final : public ReplyWriter {
 public:
  Writer(const Request& request, ReplyHead head)
      : request_(request),
        is_chat_(request.conversation() != nullptr),
        head_(std::move(head)),
        progress_(request.prompts.size() * request.choices) {}

  Json whole(std::span<const Delta> replies, const Usage& usage) override {
    Json choices = Json::array();
    for (const Delta& reply : replies) {
      const Message message = reply.message();
      choices.push_back(is_chat_ ? choice(reply, "message", chat_message(message))
                                 : choice(reply, "text", message.content));
    }
    // An object copies its members when it grows, so the choices go in last.
    Json json = envelope(nullptr, false);
    json["usage"] = usage_json(usage);
    json = with_reuse(std::move(json), usage);
    json["choices"] = std::move(choices);
    return json;
  }

  // The role, the content and the finish reason each have a chunk of their own.
  std::string stream_delta(const Delta& delta, const Usage& usage) override {
    const Message message = delta.message();
    if (!is_chat_)
      return event(choice(delta, "text", message.content), delta.finish ? usage : Usage());
    std::string events = start(delta.choice);
    if (!delta.parts.empty() || !delta.scores.empty()) {
      Json content = Json::object();
      if (!message.reasoning.empty()) content["reasoning_content"] = message.reasoning;
      if (!message.content.empty() || delta.parts.empty()) content["content"] = message.content;
      for (const Part& part : delta.parts) {
        if (part.kind == Part::Kind::kCall)
          content["tool_calls"].push_back(call_piece(part, progress_[delta.choice]));
      }
      events += event(choice({.choice = delta.choice, .scores = delta.scores}, "delta", content));
    }
    if (delta.finish)
      events += event(
          choice({.choice = delta.choice, .finish = delta.finish}, "delta", Json::object()), usage);
    return events;
  }

  std::string stream_progress(const PrefillProgress& progress) override {
    const std::string events = is_chat_ ? start(0) : "";
    Json chunk = envelope(
        Json::array({is_chat_ ? choice({}, "delta", Json::object()) : choice({}, "text", "")}),
        true);
    chunk["prompt_progress"] = progress.json();
    return events + data_event(chunk);
  }

  // A comment resets the timers that count bytes, and only a chunk those that count chunks.
  std::string keep_alive(const std::optional<Usage>& /*usage*/) override {
    constexpr size_t kChunkEvery = 15;
    const bool is_due = ++keep_alives_ % kChunkEvery == 0;
    if (!is_due || !is_chat_ || request_.choices > 1) return kKeepAliveComment;
    return start(0) + event(choice({}, "delta", Json::object()));
  }

  std::string stream_end(const Usage& usage) override {
    Json last = envelope(Json::array(), true);
    last["usage"] = usage_json(usage);
    return (request_.stream_usage ? data_event(last) : "") + "data: [DONE]\n\n";
  }

  std::string stream_error(const RequestError& error) override {
    return data_event(openai_error(error));
  }

 private:
  struct Progress {
    bool started = false;
    size_t characters = 0;
    size_t calls = 0;
    bool is_in_call = false;
  };

  std::string start(size_t index) {
    if (std::exchange(progress_[index].started, true)) return "";
    return event(choice({.choice = index}, "delta", {{"role", "assistant"}, {"content", ""}}));
  }

  Json call_json(const ToolCall& call) const {
    const Tool* tool = find_tool(request_.conversation()->tools, call.name);
    const bool is_custom = tool != nullptr && tool->custom;
    const char* type = is_custom ? "custom" : "function";
    return {
        {"id", "call_" + call.id},
        {"type", type},
        {type, {{"name", call.name}, {is_custom ? "input" : "arguments", call.text(is_custom)}}}};
  }

  // Only a call's first piece has its id and name.
  Json call_piece(const Part& part, Progress& progress) const {
    const bool goes_on = std::exchange(progress.is_in_call, part.is_open);
    Json json = goes_on ? Json::object() : call_json(part.call);
    if (goes_on || part.is_open) json["function"]["arguments"] = part.text;
    json["index"] = goes_on ? progress.calls - 1 : progress.calls++;
    return json;
  }

  Json chat_message(const Message& message) const {
    const bool only_calls = message.content.empty() && !message.tool_calls.empty();
    Json json = {{"role", "assistant"},
                 {"content", only_calls ? Json() : Json(message.content)},
                 {"refusal", nullptr}};
    if (!message.reasoning.empty()) json["reasoning_content"] = message.reasoning;
    for (const ToolCall& call : message.tool_calls) json["tool_calls"].push_back(call_json(call));
    return json;
  }

  Json envelope(Json choices, bool streamed) const {
    const char* chat_object = streamed ? "chat.completion.chunk" : "chat.completion";
    return {{"id", (is_chat_ ? "chatcmpl-" : "cmpl-") + head_.id},
            {"object", is_chat_ ? chat_object : "text_completion"},
            {"created", head_.created},
            {"model", head_.model},
            {"choices", std::move(choices)}};
  }

  std::string event(Json choice, const Usage& usage = {}) const {
    Json chunk = envelope(Json::array({std::move(choice)}), true);
    if (request_.stream_usage) chunk["usage"] = nullptr;
    return data_event(with_reuse(std::move(chunk), usage));
  }

  Json choice(const Delta& delta, const char* key, Json content) {
    Json logprobs;
    if (request_.sampling.top_logprobs)
      logprobs = is_chat_ ? chat_logprobs(delta) : completion_logprobs(delta);
    return {{"index", delta.choice},
            {key, std::move(content)},
            {"logprobs", std::move(logprobs)},
            {"finish_reason", delta.finish ? Json(finish_reason(*delta.finish)) : Json()}};
  }

  Json completion_logprobs(const Delta& delta) {
    Json json;
    for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
      json[key] = Json::array();
    }
    WrittenArray top_logprobs;
    size_t& offset = progress_[delta.choice].characters;
    for (const auto& [chosen, top] : delta.scores) {
      Json alternatives = Json::object();
      for (const PieceScore& score : top)
        alternatives.emplace(token_text(score.bytes), logprob_of(score));
      alternatives.emplace(token_text(chosen.bytes), logprob_of(chosen));
      top_logprobs.push_back(chosen.logprob ? alternatives : Json());
      json["tokens"].push_back(token_text(chosen.bytes));
      json["token_logprobs"].push_back(logprob_of(chosen));
      json["text_offset"].push_back(offset);
      offset += count_characters(chosen.bytes);
    }
    json["top_logprobs"] = top_logprobs.finish();
    return json;
  }

  const Request& request_;
  bool is_chat_;
  ReplyHead head_;
  std::vector<Progress> progress_;
  size_t keep_alives_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_writer(const Request& request, ReplyHead head) {
  return std::make_unique<Writer>(request, std::move(head));
}

}  // namespace reprise::openai
