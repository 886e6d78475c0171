#include "protocol/openai_reply.h"

#include <utility>

#include "base/text.h"

namespace reprise::openai {
namespace {

std::string data_event(const Json& json) {
  return "data: " + dump_json(json) + "\n\n";
}

Json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

// A token that is only part of a character is spelled out, so that two such tokens stay distinct.
std::string token_text(const std::string& bytes) {
  if (is_utf8(bytes)) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

Json chat_score(const PieceScore& score) {
  return {{"token", token_text(score.bytes)},
          {"logprob", score.logprob},
          {"bytes", std::vector<uint8_t>(score.bytes.begin(), score.bytes.end())}};
}

Json chat_logprobs(const Delta& delta) {
  Json content = Json::array();
  for (const TokenScores& scores : delta.scores) {
    Json top = Json::array();
    for (const PieceScore& score : scores.top) top.push_back(chat_score(score));
    content.emplace_back(chat_score(scores.chosen))["top_logprobs"] = std::move(top);
  }
  return {{"refusal", nullptr}, {"content", std::move(content)}};
}

struct ErrorKind {
  int status;
  const char* code;
};

ErrorKind kind_of(Fault fault) {
  // clang-format off
  switch (fault) {
    case Fault::kInvalid: return {400, "invalid_value"};
    case Fault::kUnsupported: return {400, "unsupported_value"};
    case Fault::kContextExceeded: return {400, "context_length_exceeded"};
    case Fault::kTooLarge: return {413, "request_too_large"};
    case Fault::kUnauthenticated: return {401, "invalid_api_key"};
    case Fault::kForbidden: return {403, "forbidden_origin"};
    case Fault::kNotFound: return {404, "unknown_url"};
    case Fault::kUnknownHandle: return {404, "cache_not_found"};
    case Fault::kOverQuota: return {400, "cache_quota_exceeded"};
    case Fault::kClientGone: return {499, "client_closed_request"};
    case Fault::kUnavailable: return {503, "unavailable"};
    case Fault::kInternal: break;
  }
  // clang-format on
  return {500, "internal_error"};
}

}  // namespace

ReplyWriter::ReplyWriter(const Request& request, const std::string& id, std::string model,
                         int64_t created)
    : is_chat_(std::holds_alternative<Conversation>(request.prompts.front())),
      with_logprobs_(request.sampling.top_logprobs.has_value()),
      stream_usage_(request.stream_usage),
      id_((is_chat_ ? "chatcmpl-" : "cmpl-") + id),
      model_(std::move(model)),
      created_(created),
      progress_(request.prompts.size() * request.choices) {}

Json ReplyWriter::whole(std::span<const Delta> replies, const Usage& usage) {
  Json choices = Json::array();
  for (const Delta& reply : replies) {
    choices.push_back(
        is_chat_ ? choice(reply, "message",
                          {{"role", "assistant"}, {"content", reply.text}, {"refusal", nullptr}})
                 : choice(reply, "text", reply.text));
  }
  Json json = envelope(std::move(choices), false);
  json["usage"] = usage_json(usage);
  return json;
}

std::string ReplyWriter::stream_delta(const Delta& delta) {
  if (!is_chat_) return event(choice(delta, "text", delta.text));

  // The role, the content and the finish reason each have a chunk of their own.
  std::string events;
  if (!std::exchange(progress_[delta.choice].started, true)) {
    events +=
        event(choice({.choice = delta.choice}, "delta", {{"role", "assistant"}, {"content", ""}}));
  }
  if (const Delta content{delta.choice, delta.text, delta.scores}; !content.empty()) {
    events += event(choice(content, "delta", {{"content", delta.text}}));
  }
  if (delta.finish) {
    events +=
        event(choice({.choice = delta.choice, .finish = delta.finish}, "delta", Json::object()));
  }
  return events;
}

std::string ReplyWriter::stream_end(const Usage& usage) const {
  Json last = envelope(Json::array(), true);
  last["usage"] = usage_json(usage);
  return (stream_usage_ ? data_event(last) : "") + "data: [DONE]\n\n";
}

std::string ReplyWriter::stream_error(const RequestError& error) {
  return data_event(error_body(error));
}

Json ReplyWriter::envelope(Json choices, bool streamed) const {
  const char* chat_object = streamed ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id_},
          {"object", is_chat_ ? chat_object : "text_completion"},
          {"created", created_},
          {"model", model_},
          {"choices", std::move(choices)}};
}

std::string ReplyWriter::event(Json choice) const {
  Json chunk = envelope(Json::array({std::move(choice)}), true);
  if (stream_usage_) chunk["usage"] = nullptr;
  return data_event(chunk);
}

Json ReplyWriter::choice(const Delta& delta, const char* key, Json content) {
  Json logprobs;
  if (with_logprobs_) logprobs = is_chat_ ? chat_logprobs(delta) : completion_logprobs(delta);
  Json finish;
  if (delta.finish) finish = *delta.finish == Finish::kStop ? "stop" : "length";
  return {{"index", delta.choice},
          {key, std::move(content)},
          {"logprobs", std::move(logprobs)},
          {"finish_reason", std::move(finish)}};
}

Json ReplyWriter::completion_logprobs(const Delta& delta) {
  Json json;
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    json[key] = Json::array();
  }
  size_t& offset = progress_[delta.choice].characters;
  for (const auto& [chosen, top] : delta.scores) {
    Json& alternatives = json["top_logprobs"].emplace_back(Json::object());
    for (const auto& [bytes, logprob] : top) alternatives.emplace(token_text(bytes), logprob);
    alternatives.emplace(token_text(chosen.bytes), chosen.logprob);
    json["tokens"].push_back(token_text(chosen.bytes));
    json["token_logprobs"].push_back(chosen.logprob);
    json["text_offset"].push_back(offset);
    offset += count_characters(chosen.bytes);
  }
  return json;
}

int error_status(const RequestError& error) {
  return kind_of(error.fault()).status;
}

Json error_body(const RequestError& error) {
  const ErrorKind kind = kind_of(error.fault());
  return {{"error",
           {{"message", error.what()},
            {"type", kind.status < 500 ? "invalid_request_error" : "server_error"},
            {"param", error.field().empty() ? Json() : Json(error.field())},
            {"code", kind.code}}}};
}

}  // namespace reprise::openai
