#include "gateway/upstream_call.h"

#include <cstdlib>
#include <utility>

#include "base/size.h"
#include "base/text.h"
#include "protocol/errors.h"

namespace reprise {

template <class Step>
auto UpstreamCall::guarded(Step step) {
  try {
    return step();
  } catch (const NetworkError& error) {
    transit_.ending = "failed";
    transit_.error = error.what();
    conclude();
    throw upstream_failure(error);
  } catch (const RequestError&) {
    conclude();
    throw;
  }
}

UpstreamCall::UpstreamCall(Upstream& upstream, GatewayTelemetry* witness, const HttpRequest& http,
                           Transit transit)
    : witness_(witness),
      body_(std::exchange(transit.body, {})),
      transit_(std::move(transit)),
      is_head_(http.method == "HEAD") {
  transit_.started_ms = unix_milliseconds();
  stream_ = guarded([&] { return upstream.send(http, body_, envelope_); });
  transit_.answered_ms = unix_milliseconds();
  transit_.status = stream_->status();
  const std::string coding = lowercase(header_value(stream_->headers(), "content-encoding"));
  transit_.is_compressed = !coding.empty() && coding != "identity";
  const bool says_events =
      lowercase(header_value(stream_->headers(), "content-type")).starts_with("text/event-stream");
  is_mislabelled_ = says_events && !envelope_.empty() && !is_ok();
  transit_.is_events = says_events && !is_mislabelled_;
  has_events_ = witness != nullptr && transit_.is_events && !transit_.is_compressed;
}

std::optional<Event> UpstreamCall::next_event() {
  return guarded([&]() -> std::optional<Event> {
    std::optional<Event> event = events_.next();
    for (; !event && !is_over_; event = events_.next()) {
      const std::string bytes = stream_->read();
      events_.feed(bytes);
      if (events_.rest().size() > kMaxBodyBytes)
        throw NetworkError("an event is over {}", format_size(kMaxBodyBytes));
      if (!bytes.empty()) continue;
      if (!has_finish_ && !stream_->is_framed()) throw NetworkError("its stream was cut short");
      is_over_ = true;
      transit_.unread = events_.rest();
      end();
      if (!events_.rest().empty()) return Event{std::string(events_.rest())};
    }
    if (!event || is_complete_) return event;
    inspect(event->data);
    transit_.gather(event->data);
    if (!transit_.ttft_ms && event->has_output()) transit_.ttft_ms = milliseconds_since(started_);
    has_finish_ |= event->ends_choice();
    if (event->is_error() || member(event->data, "type") == "response.failed")
      transit_.error = "its stream has an error";
    is_complete_ = event->ends_stream();
    if (is_complete_) end();
    return event;
  });
}

std::string UpstreamCall::next_bytes() {
  std::string bytes = guarded([&] { return stream_->read(); });
  if (witness_ != nullptr && transit_.unread.size() < kMaxBodyBytes) transit_.unread += bytes;
  if (!bytes.empty()) return bytes;
  if (inspector_) inspect(Json::parse(transit_.unread, nullptr, false));
  end();
  return bytes;
}

std::string UpstreamCall::all_bytes() {
  std::string all;
  for (std::string bytes = next_bytes(); !bytes.empty(); bytes = next_bytes()) {
    all += bytes;
    if (all.size() > kMaxBodyBytes)
      guarded([] { throw NetworkError("its reply is over {}", format_size(kMaxBodyBytes)); });
  }
  return all;
}

void UpstreamCall::inspect(const Json& reply) {
  if (inspector_ && inspector_(reply)) transit_.has_volatile_suffix = false;
}

void UpstreamCall::end() {
  transit_.ending = is_ok() && transit_.error.empty() ? "stop" : "failed";
  conclude();
}

void UpstreamCall::conclude() {
  if (witness_ == nullptr) return;
  Transit report = transit_;
  report.body = body_;
  report.total_ms = milliseconds_since(started_);
  std::exchange(witness_, nullptr)->report(std::move(report));
}

HttpResponse UpstreamCall::head() const {
  HttpResponse response{.status = stream_->status(), .headers = end_to_end(stream_->headers())};
  if (!is_head_) remove_header(response.headers, "content-length");
  if (is_mislabelled_) set_header(response.headers, "content-type", "application/json");
  response.relayed.emplace();
  return response;
}

HttpResponse UpstreamCall::relay(const std::shared_ptr<UpstreamCall>& leg, bool hides_usage) {
  constexpr size_t kLongestWhole = size_t{4} << 20U;
  HttpResponse response = leg->head();
  const std::string length = header_value(leg->stream_->headers(), "content-length");
  const bool has_none = leg->is_head_ || response.status == 204 || response.status == 304;
  // A short reply is read first, so that a failure can still have a status. An inspector must see
  // a reply before the client does.
  const bool is_short =
      !length.empty() && std::strtoull(length.c_str(), nullptr, 10) <= kLongestWhole;
  if (has_none || (!leg->transit_.is_events && (is_short || leg->inspector_))) {
    response.relayed = leg->all_bytes();
  } else if (!leg->has_events_) {
    response.stream = [leg](const HttpResponse::Send& send) {
      std::string bytes = leg->next_bytes();
      while (!bytes.empty() && send(bytes)) bytes = leg->next_bytes();
    };
  } else {
    response.stream = [leg, hides_usage](const HttpResponse::Send& send) {
      try {
        while (const std::optional<Event> event = leg->next_event()) {
          if (!(hides_usage && event->is_only_usage()) && !send(event->text)) return;
        }
      } catch (const RequestError& error) {
        if (!leg->is_complete_) send(error_event(leg->transit_.api, error, leg->transit_.id));
      }
    };
  }
  return response;
}

std::string error_event(Api api, const RequestError& error, const std::string& id) {
  if (api == Api::kMessages) return error_event(api, anthropic_error(error, id));
  return error_event(api, api == Api::kGemini ? gemini_error(error) : openai_error(error));
}

std::string error_event(Api api, Json reply) {
  if (api != Api::kMessages && api != Api::kResponses) return data_event(reply);
  // The documented form in Responses is flat, and the official client raises only for the nested
  // one.
  if (api == Api::kResponses) reply.update(Json(reply["error"]));
  reply["type"] = "error";
  return typed_event(reply);
}

}  // namespace reprise
