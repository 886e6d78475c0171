#include "gateway/semantic_lookup.h"

#include <optional>
#include <set>

#include "http/request_body.h"
#include "protocol/anthropic_reply.h"
#include "protocol/gemini_reply.h"
#include "protocol/openai_reply.h"
#include "protocol/responses_reply.h"
#include "semantic_cache/semantic_cache.h"

namespace reprise {

Question upstream_question(Api api, const HttpRequest& http, const Json& body) {
  // The headers' fields go into a copy, since the upstream must not get them in its body.
  std::optional<Json> copy;
  if (!(header_value(http.headers, kSaltHeader) + header_value(http.headers, kFieldHeader)).empty())
    add_header_fields(http.headers, copy.emplace(body));
  Question question = read_question(api, copy ? *copy : body);
  // The provider would not know the id from which the client goes on.
  if (question.obstacle == nullptr && api == Api::kResponses && member(body, "store") != false)
    return {"store"};
  return question;
}

std::string context_outside_body(const HttpRequest& http) {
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

HttpResponse cached_response(Api api, const HttpRequest& http, const Json& body, const Delta& reply,
                             const Usage& usage) {
  const ReplyHead head{http.id, model_of(http.path, body), unix_seconds()};
  if (api == Api::kGemini) {
    Json whole = with_reuse(gemini::text_reply(head, reply.parts.front().text), usage);
    if (!http.path.ends_with(":streamGenerateContent")) return {std::move(whole)};
    if (!http.query.contains("alt")) return {Json::array({std::move(whole)})};
    return HttpResponse::text(data_event(whole), "text/event-stream");
  }
  const Request request{.prompts = {Conversation()},
                        .stream_usage = member(body, "stream_options", "include_usage") == true};
  std::unique_ptr<ReplyWriter> writer = openai::make_writer(request, head);
  if (api == Api::kMessages) writer = anthropic::make_writer(head);
  if (api == Api::kResponses) writer = responses::make_writer(request, body, head, nullptr);
  return write_reply(*writer, member(body, "stream") == true, reply, usage);
}

}  // namespace reprise
