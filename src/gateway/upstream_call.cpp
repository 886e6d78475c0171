#include "gateway/upstream_call.h"

#include <cstdlib>
#include <utility>

#include "base/size.h"
#include "base/text.h"
#include "protocol/errors.h"
#include "protocol/field.h"

namespace reprise {

template <class Step>
auto UpstreamCall::guarded(Step step) {
  try {
    return step();
  } catch (const NetworkError& error) {
    report_.stats.record.outcome = "failed";
    report_.stats.error = error.what();
    report();
    throw upstream_failure(error);
  } catch (const RequestError&) {
    report();
    throw;
  }
}

UpstreamCall::UpstreamCall(Upstream& upstream, GatewayTelemetry* telemetry, const HttpRequest& http,
                           CallReport report)
    : telemetry_(telemetry),
      body_(std::exchange(report.body, {})),
      report_(std::move(report)),
      is_head_(http.method == "HEAD") {
  report_.stats.record.outcome = "cancelled";
  report_.stats.record.time = unix_milliseconds();
  if (telemetry != nullptr) telemetry->running().add(report_.stats);
  stream_ = guarded([&] { return upstream.send(http, body_, envelope_); });
  if (telemetry != nullptr) telemetry->running().mark_answered(report_.stats.record.id);
  report_.answered_ms = unix_milliseconds();
  report_.status = stream_->status();
  const std::string coding = lowercase(header_value(stream_->headers(), "content-encoding"));
  report_.is_compressed = !coding.empty() && coding != "identity";
  const bool says_events =
      lowercase(header_value(stream_->headers(), "content-type")).starts_with("text/event-stream");
  is_mislabelled_ = says_events && !envelope_.empty() && !is_ok();
  report_.is_events = says_events && !is_mislabelled_;
  has_events_ = telemetry != nullptr && report_.is_events && !report_.is_compressed;
}

std::optional<Event> UpstreamCall::next_event() {
  std::optional<Event> event = read_event();
  while (event && hides_usage_chunk_ && event->is_only_usage()) event = read_event();
  return event;
}

std::optional<Event> UpstreamCall::read_event() {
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
      report_.unread = events_.rest();
      end();
      if (!events_.rest().empty()) return Event{std::string(events_.rest())};
    }
    if (!event || is_complete_) return event;
    // Gemini has no event that closes a stream.
    take(event->data, report_.api == Api::kGemini ? event->ends_choice() : event->ends_stream());
    if (!report_.stats.record.ttft_ms && event->has_output())
      report_.stats.record.ttft_ms = milliseconds_since(started_);
    has_finish_ |= event->ends_choice();
    if (is_error_reply(event->data) || member(event->data, "type") == "response.failed")
      report_.stats.error = "its stream has an error";
    is_complete_ = event->ends_stream();
    if (is_complete_) end();
    return event;
  });
}

// Returns no bytes at the end of the reply.
std::string UpstreamCall::next_bytes() {
  std::string bytes = guarded([&] { return stream_->read(); });
  if (telemetry_ != nullptr && report_.unread.size() < kMaxBodyBytes) report_.unread += bytes;
  if (!bytes.empty()) return bytes;
  // A reply that nothing needs on its way is left for telemetry's thread to parse.
  if (Json reply =
          is_ok() && (inspector_ || store_ || whole_) ? json_or_null(report_.unread) : Json();
      !reply.is_null()) {
    take(reply, true);
    report_.unread.clear();
    if (whole_) whole_ = std::move(reply);
  }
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

Json UpstreamCall::all_json() {
  whole_.emplace();
  const std::string text = all_bytes();
  try {
    return whole_->is_null() ? parse_json(text) : std::move(*whole_);
  } catch (const Error& error) {
    throw upstream_failure(NetworkError("its reply is not JSON: {}", error.what()));
  }
}

Usage UpstreamCall::usage() const {
  Usage usage = read_reported_usage(report_.counts).value_or(ReportedUsage()).usage;
  usage.reuse = member(report_.counts, "reuse");
  return usage;
}

void UpstreamCall::take(const Json& data, bool is_last) {
  if (inspector_ && inspector_(data)) report_.has_volatile_suffix = false;
  report_.gather(data);
  if (!store_) return;
  answer_.take(data);
  if (const std::optional<Delta> answer = is_last ? answer_.answer() : std::nullopt)
    std::exchange(store_, nullptr)(*answer, usage());
}

void UpstreamCall::end() {
  report_.stats.record.outcome = is_ok() && report_.stats.error.empty() ? "stop" : "failed";
  report();
}

void UpstreamCall::report() {
  if (telemetry_ == nullptr) return;
  CallReport copy = report_;
  // The stream may still be sending the text.
  copy.body = {body_.text, std::move(body_.parsed)};
  copy.stats.total_ms = milliseconds_since(started_);
  std::exchange(telemetry_, nullptr)->report(std::move(copy));
}

HttpResponse UpstreamCall::head() const {
  HttpResponse response{.status = stream_->status(), .headers = end_to_end(stream_->headers())};
  if (!is_head_) remove_header(response.headers, "content-length");
  if (is_mislabelled_) set_header(response.headers, "content-type", "application/json");
  response.relayed.emplace();
  return response;
}

HttpResponse UpstreamCall::relay(const std::shared_ptr<UpstreamCall>& call) {
  constexpr size_t kLongestWhole = size_t{4} << 20U;
  HttpResponse response = call->head();
  const std::string length = header_value(call->stream_->headers(), "content-length");
  const bool has_none = call->is_head_ || response.status == 204 || response.status == 304;
  // A short reply is read first, so that a failure can still have a status. An inspector must see
  // a reply before the client does.
  const bool is_short =
      !length.empty() && std::strtoull(length.c_str(), nullptr, 10) <= kLongestWhole;
  if (has_none || (!call->report_.is_events && (is_short || call->inspector_))) {
    response.relayed = call->all_bytes();
  } else if (!call->has_events_) {
    response.stream = [call](const HttpResponse::Send& send) {
      std::string bytes = call->next_bytes();
      while (!bytes.empty() && send(bytes)) bytes = call->next_bytes();
    };
  } else {
    response.stream = [call](const HttpResponse::Send& send) {
      try {
        while (const std::optional<Event> event = call->next_event()) {
          if (!send(event->text)) return;
        }
      } catch (const RequestError& error) {
        if (!call->is_complete_)
          send(error_event(call->report_.api, error, call->report_.stats.record.id));
      }
    };
  }
  return response;
}

}  // namespace reprise
