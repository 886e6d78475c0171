#include "server/routes.h"

#include <memory>
#include <utility>

#include "prompt/prompt_builder.h"
#include "protocol/caches.h"
#include "protocol/field.h"
#include "protocol/openai_messages.h"
#include "protocol/openai_reply.h"
#include "protocol/openai_request.h"
#include "server/generation.h"

namespace reprise {
namespace {

void stream_replies(Generation& generation, openai::ReplyWriter writer,
                    const std::function<bool()>& client_gone, const HttpResponse::Send& send) {
  const auto deliver = [&](const std::vector<Delta>& deltas) {
    std::string events;
    for (const Delta& delta : deltas) events += writer.stream_delta(delta);
    return send(events);
  };
  try {
    if (generation.run(deliver, client_gone)) send(writer.stream_end(generation.usage()));
  } catch (const RequestError& error) {
    send(openai::ReplyWriter::stream_error(error));
  }
}

HttpResponse complete(const LocalModel& local, const HttpRequest& http, const Request& request) {
  auto generation = std::make_shared<Generation>(local.model, local.runtime, request, http);
  openai::ReplyWriter writer(request, http.id, local.name, unix_seconds());
  if (request.stream) {
    return {
        .stream = [generation, writer, gone = http.client_gone](const HttpResponse::Send& send) {
          stream_replies(*generation, writer, gone, send);
        }};
  }

  std::vector<Delta> replies(request.prompts.size() * request.choices);
  const auto collect = [&](std::vector<Delta> deltas) {
    for (Delta& delta : deltas) {
      Delta& reply = replies[delta.choice];
      reply.append(std::move(delta));
    }
    return true;
  };
  if (!generation->run(collect, http.client_gone)) {
    throw RequestError(Fault::kClientGone, "", "the client closed its connection");
  }
  return {writer.whole(replies, generation->usage())};
}

// `prompt` and `messages` are vLLM's spellings, and `content` is llama-server's.
HttpResponse tokenize(const LocalModel& local, const HttpRequest& http) {
  const size_t context = local.runtime.context();
  const Json json = parse_body(http.body);
  const Field body(json);
  Tokens tokens;
  if (body["messages"]) {
    const std::optional<std::string> handle = caches::read_handle_id(body);
    Conversation conversation = openai::read_conversation(body, handle.has_value());
    std::string salt;
    if (handle) local.handles.expand(http.tenant, *handle, conversation, salt);
    tokens = build_prompt(local.model, std::move(conversation), context, unix_seconds());
  } else {
    const Field text = body[body["content"] ? "content" : "prompt"];
    const Field add_start = body[body["content"] ? "add_special" : "add_special_tokens"];
    if (text.text().size() > max_text_bytes(context)) {
      text.refuse(fmt::format("is longer than {} bytes", max_text_bytes(context)),
                  Fault::kTooLarge);
    }
    tokens = local.model.tokenizer.encode(
        text.text(), {.add_start = add_start ? add_start.flag() : !body["content"]});
  }
  return {{{"count", tokens.size()}, {"max_model_len", context}, {"tokens", tokens}}};
}

}  // namespace

void add_routes(HttpServer& server, const LocalModel& local) {
  const auto add_completion = [&](const char* path, auto read) {
    server.route("POST", path, [&local, read](const HttpRequest& http) {
      Request request = read(parse_body(http.body), local.model.sampling);
      if (request.handle) {
        local.handles.expand(http.tenant, *request.handle,
                             std::get<Conversation>(request.prompts.front()), request.cache_salt);
      }
      return complete(local, http, request);
    });
  };
  add_completion("/v1/chat/completions", openai::read_chat_request);
  add_completion("/v1/completions", openai::read_completion_request);
  server.route("POST", "/tokenize",
               [&local](const HttpRequest& http) { return tokenize(local, http); });

  local.handles.add_routes(server);

  const auto add_constant = [&](const char* path, const Json& body) {
    server.route("GET", path, [body](const HttpRequest&) { return HttpResponse{body}; });
  };
  const Json model = {{"id", local.name},
                      {"object", "model"},
                      {"created", unix_seconds()},
                      {"owned_by", "reprise"},
                      {"max_model_len", local.runtime.context()}};
  add_constant("/v1/models", {{"object", "list"}, {"data", Json::array({model})}});
  add_constant("/v1/models/*", model);
  add_constant("/health", {{"status", "ok"}});
}

}  // namespace reprise
