#include "gateway/foreign_answers.h"

#include <set>

#include "http/request_body.h"
#include "protocol/anthropic_reply.h"
#include "protocol/gemini_reply.h"
#include "protocol/openai_reply.h"
#include "protocol/responses_reply.h"
#include "semantic_cache/semantic_cache.h"

namespace reprise {

Question foreign_question(Api api, const Json& body) {
  Question question = read_question(api, body);
  // The provider would not know the id from which the client goes on.
  if (question.obstacle == nullptr && api == Api::kResponses && member(body, "store") != false)
    return {"store"};
  return question;
}

std::string foreign_context(const HttpRequest& http) {
  // Gemini asks for a stream after the colon, and with `alt`.
  std::set<std::string> parts{http.path.substr(0, http.path.rfind(':'))};
  for (const auto& [name, value] : http.query) {
    if (name != "alt") parts.insert(fmt::format("?{}={}", name, value));
  }
  for (const auto& [name, value] : http.headers) {
    if (name.starts_with("anthropic-") || name.starts_with("openai-") || name == kFieldHeader)
      parts.insert(fmt::format("{}: {}", name, value));
  }
  return dump_json(parts);
}

HttpResponse foreign_reply(Api api, const HttpRequest& http, const Json& body,
                           const ReplyHead& head, const Delta& reply, const Usage& usage) {
  if (api == Api::kGemini) {
    Json whole = with_reuse(gemini::text_reply(head, reply.parts.front().text), usage);
    if (!http.path.ends_with(":streamGenerateContent")) return {std::move(whole)};
    if (!http.query.contains("alt")) return {Json::array({std::move(whole)})};
    return HttpResponse::text(data_event(whole), "text/event-stream");
  }
  const Request request{
      .prompts = {Conversation()},
      .stream_usage = member(member(body, "stream_options"), "include_usage") == true};
  std::unique_ptr<ReplyWriter> writer = openai::make_writer(request, head);
  if (api == Api::kMessages) writer = anthropic::make_writer(head);
  if (api == Api::kResponses) writer = responses::make_writer(request, body, head, nullptr);
  return write_reply(*writer, member(body, "stream") == true, reply, usage);
}

}  // namespace reprise
