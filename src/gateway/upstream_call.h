#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gateway/gateway_telemetry.h"
#include "protocol/events.h"

namespace reprise {

/// One request to the upstream, read by one thread. Destroying it cancels what is left. Failures
/// throw RequestError.
class UpstreamCall {
 public:
  /// Returns with the reply's headers. With a `witness`, it is reported once, before its end is
  /// returned.
  UpstreamCall(Upstream& upstream, GatewayTelemetry* witness, const HttpRequest& http,
               Transit transit);
  UpstreamCall(const UpstreamCall&) = delete;
  UpstreamCall& operator=(const UpstreamCall&) = delete;
  ~UpstreamCall() { conclude(); }

  bool is_ok() const { return stream_->status() / 100 == 2; }
  /// Whether it is to be read by `next_event`, and else by the two after that.
  bool has_events() const { return has_events_; }

  /// `inspector` will see each event's data, or the JSON of a whole reply, before that is returned.
  /// It returns true if the next request will keep the volatile values that end this one.
  void inspect_with(std::function<bool(const Json&)> inspector) {
    inspector_ = std::move(inspector);
  }

  /// None at the end.
  std::optional<Event> next_event();
  /// Empty at the end.
  std::string next_bytes();
  std::string all_bytes();

  /// The client's reply, with no body yet.
  HttpResponse head() const;
  /// The whole of it, as it comes. Chat's chunk with nothing but usage may be hidden.
  static HttpResponse relay(const std::shared_ptr<UpstreamCall>& leg, bool hides_usage = false);

 private:
  template <class Step>
  auto guarded(Step step);
  void inspect(const Json& reply);
  void end();
  void conclude();

  GatewayTelemetry* witness_;
  Clock::time_point started_ = Clock::now();
  std::string body_;
  std::string envelope_;
  Transit transit_;
  bool is_head_;
  std::unique_ptr<HttpStream> stream_;
  bool has_events_ = false;
  // SGLang's router labels any reply to `stream: true` as events, even a worker's error.
  bool is_mislabelled_ = false;
  EventReader events_;
  std::function<bool(const Json&)> inspector_;
  // Whether the end of a choice has come, the last event, and the last byte.
  bool has_finish_ = false;
  bool is_complete_ = false;
  bool is_over_ = false;
};

/// The event that tells a stream's client of a failure.
std::string error_event(Api api, const RequestError& error, const std::string& id);
/// The same, from a reply with an `error` object.
std::string error_event(Api api, Json reply);

}  // namespace reprise
