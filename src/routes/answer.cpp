#include "routes/answer.h"

#include <chrono>
#include <utility>

#include "protocol/field.h"
#include "serving/exchange.h"

namespace reprise {
namespace {

void stream_replies(Exchange& exchange, ReplyWriter& writer,
                    const std::function<bool()>& client_gone, const HttpResponse::Send& send) {
  constexpr std::chrono::seconds kLongestSilence{2};
  constexpr size_t kBatchBytes = size_t{1} << 20U;
  Clock::time_point last_sent = Clock::now();
  const auto deliver = [&](const std::vector<Delta>& deltas) {
    std::string events;
    for (const Delta& delta : deltas) {
      // A slow client finds many deltas waiting.
      if (events.size() > kBatchBytes && !send(std::exchange(events, {}))) return false;
      events += writer.stream_delta(delta, exchange.usage());
    }
    if (events.empty() && Clock::now() - last_sent >= kLongestSilence)
      events =
          writer.keep_alive(exchange.started() ? std::optional(exchange.usage()) : std::nullopt);
    if (!events.empty()) last_sent = Clock::now();
    return send(events);
  };
  try {
    if (exchange.run(deliver, client_gone)) send(writer.stream_end(exchange.usage()));
  } catch (const RequestError& error) {
    send(writer.stream_error(error));
  }
}

// Any name gets this one model, and `explain` would take a change of name for a miss.
void record(LocalModel& local, const HttpRequest& http) {
  if (!local.recorder.is_on()) return;
  Json body = parse_body(http.body);
  body["model"] = local.name;
  local.recorder.add(unix_milliseconds(), http.path, dump_json(body));
}

HttpResponse generate(LocalModel& local, const HttpRequest& http, std::shared_ptr<Request> request,
                      std::shared_ptr<ReplyWriter> writer) {
  const bool streams = request->stream;
  auto exchange = std::make_shared<Exchange>(local, std::move(request), http);
  record(local, http);
  if (streams) {
    return {.stream = [exchange, writer = std::move(writer),
                       gone = http.client_gone](const HttpResponse::Send& send) {
      stream_replies(*exchange, *writer, gone, send);
    }};
  }
  exchange->wait(http.client_gone);
  return {writer->whole(exchange->replies(), exchange->usage())};
}

}  // namespace

ReplyHead reply_head(const LocalModel& local, const HttpRequest& http) {
  return {http.id, local.name, unix_seconds()};
}

HttpResponse answer(LocalModel& local, const HttpRequest& http, const Json& body,
                    const std::shared_ptr<Request>& request,
                    const std::shared_ptr<ReplyWriter>& writer) {
  const auto ask = [&] { return generate(local, http, request, writer); };
  if (!local.desk) return ask();
  const Api api = *api_of(http.path);
  const auto recall = [&](const Delta& reply, const Usage& usage) {
    return write_reply(*writer, request->stream, reply, usage);
  };
  const Question question = request->handle ? Question{"turns"} : read_question(api, body);
  return local.desk->answer(
      http, api, question,
      {http.tenant, local.name, local.identity + local.composer.digest(), recall, ask});
}

size_t count_tokens(LocalModel& local, const HttpRequest& http, const Request& request) {
  return local.prompts.count(std::get<Conversation>(first_prompt(local, http.tenant, request)),
                             cache_namespace_of(http.tenant, request.cache_salt));
}

}  // namespace reprise
