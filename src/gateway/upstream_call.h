#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gateway/gateway_telemetry.h"
#include "protocol/events.h"
#include "protocol/upstream/answer_reader.h"
#include "semantic_cache/semantic_cache.h"

namespace reprise {

/// One request to the upstream, read by one thread. Destroying it cancels what is left. Failures
/// throw RequestError.
class UpstreamCall {
 public:
  /// Sends `report.body`, and returns with the reply's headers. Given `telemetry`, the call is
  /// reported once, before the end of its reply is returned.
  UpstreamCall(Upstream& upstream, GatewayTelemetry* telemetry, const HttpRequest& http,
               CallReport report);
  UpstreamCall(const UpstreamCall&) = delete;
  UpstreamCall& operator=(const UpstreamCall&) = delete;
  ~UpstreamCall() { report(); }

  bool is_ok() const { return stream_->status() / 100 == 2; }
  /// Whether the reply is to be read by `next_event`, and not as bytes or as JSON.
  bool has_events() const { return has_events_; }

  /// `inspector` will see each event's data, or the JSON of a whole reply, before that is returned.
  /// It returns true if the next request will keep the volatile values that end this one.
  void inspect_with(std::function<bool(const Json&)> inspector) {
    inspector_ = std::move(inspector);
  }
  /// `store`, unless it is null, gets a reply of plain text before the end of that is returned.
  void store_with(SemanticCache::StoreReply store) { store_ = std::move(store); }
  /// Leaves out Chat's usage chunk, which the gateway has asked for and the client has not.
  void hide_usage_chunk() { hides_usage_chunk_ = true; }

  /// Returns nothing at the end of the stream.
  std::optional<Event> next_event();
  std::string all_bytes();
  Json all_json();
  /// What the events so far, or `all_json`, have reported. Counts that they lack are 0.
  Usage usage() const;

  /// The client's response, with no body yet.
  HttpResponse head() const;
  /// The client's response, which passes the reply on as it comes.
  static HttpResponse relay(const std::shared_ptr<UpstreamCall>& call);

 private:
  template <class Step>
  auto guarded(Step step);
  std::optional<Event> read_event();
  std::string next_bytes();
  void take(const Json& data, bool is_last);
  void end();
  void report();

  GatewayTelemetry* telemetry_;
  Clock::time_point started_ = Clock::now();
  LazyBody body_;
  std::string envelope_;
  CallReport report_;
  bool is_head_;
  std::unique_ptr<HttpStream> stream_;
  bool has_events_ = false;
  // SGLang's router labels any reply to `stream: true` as events, even a worker's error.
  bool is_mislabelled_ = false;
  bool hides_usage_chunk_ = false;
  EventReader events_;
  std::function<bool(const Json&)> inspector_;
  SemanticCache::StoreReply store_;
  AnswerReader answer_{report_.api};
  std::optional<Json> whole_;  // Is set once `all_json` has asked for it.
  bool has_finish_ = false;    // The end of a choice has come.
  bool is_complete_ = false;   // The last event has come.
  bool is_over_ = false;       // The last byte has come.
};

}  // namespace reprise
