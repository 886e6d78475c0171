#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gateway/miss_explainer.h"
#include "gateway/upstream.h"
#include "insight/recent.h"
#include "telemetry/request_recorder.h"
#include "telemetry/telemetry.h"

namespace reprise {

/// One request to the upstream: its stats, and what telemetry's thread needs to complete them.
struct CallReport {
  /// Takes the ids and the usage from a whole reply, or from an event's data.
  void gather(const Json& data);

  RequestStats stats;
  Api api = Api::kChat;
  std::string path;
  /// A digest of the provider's key, which tells the provider's caches apart.
  std::string account;
  /// The id of the handle that the request names, or empty.
  std::string handle;
  /// The body as it was sent upstream.
  LazyBody body;
  bool has_volatile_suffix = false;
  bool asks_to_blend = false;

  /// When the reply began, in Unix milliseconds.
  int64_t answered_ms = 0;
  /// 0 if no reply came.
  int status = 0;
  /// What `gather_usage` has found so far.
  Json counts;
  /// The reply's bytes that were passed on without being parsed.
  std::string unread;
  bool is_compressed = false;
  bool is_events = false;
};

/// Explains each upstream call on telemetry's thread, so that the way of a request parses nothing
/// for it. Safe to use from any thread.
class GatewayTelemetry {
 public:
  /// The arguments must outlive this.
  GatewayTelemetry(const Upstream& upstream, Telemetry& telemetry, RequestRecorder& recorder);
  GatewayTelemetry(const GatewayTelemetry&) = delete;
  GatewayTelemetry& operator=(const GatewayTelemetry&) = delete;
  ~GatewayTelemetry() { telemetry_.catch_up(); }

  RunningRequests& running() { return telemetry_.running(); }
  void report(CallReport call);
  /// Takes the text of a deleted response out of the records and the diagnosis, and waits for that.
  /// Returns the records of its rounds. Given a `sender`, it leaves those of other senders.
  std::vector<insight::Record> forget(const std::string& tenant,
                                      const std::optional<std::string>& sender,
                                      const std::string& response_id);
  /// As `forget`, for the requests that have named a deleted handle, or still do.
  void forget_handle(const std::string& tenant, const std::string& handle);
  /// As `forget`, for the responses that ended up unstored, which may repeat any deleted text.
  std::vector<insight::Record> forget_unstored(const std::string& tenant,
                                               const std::string& sender);

 private:
  void redact(const std::vector<insight::Record>& records, std::span<const Owner> owners = {});
  RequestStats complete(CallReport& call);
  void explain(CallReport& call, const std::optional<ReportedUsage>& reported, Owner owner);

  const Upstream& upstream_;
  Telemetry& telemetry_;
  RequestRecorder& recorder_;
  MissExplainer explainer_;
  ErasedOwners deleted_handles_;
  /// Whether cached tokens are reported. By model, since a proxy may have another provider behind
  /// each.
  insight::Recent<bool> reports_hits_{1024};
};

}  // namespace reprise
