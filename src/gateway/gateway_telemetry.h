#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gateway/auditor.h"
#include "gateway/upstream.h"
#include "insight/recent.h"
#include "telemetry/request_recorder.h"
#include "telemetry/telemetry.h"

namespace reprise {

/// A request to the upstream, and what came of it.
struct Transit {
  /// Takes in the JSON of a whole reply, or of an event.
  void gather(const Json& data);

  std::string id;
  Api api = Api::kChat;
  std::string path;
  std::string tenant;
  std::string account;
  std::string client;
  /// As it was sent on.
  std::string body;
  bool has_volatile_suffix = false;
  Json layout;
  bool asks_to_blend = false;
  /// As a record has them.
  std::string sender;
  std::string response;
  std::string first_round;
  std::string reply;
  /// The id of the handle that it names, or empty.
  std::string handle;

  /// In Unix milliseconds.
  int64_t started_ms = 0;
  int64_t answered_ms = 0;
  std::optional<double> ttft_ms;
  double total_ms = 0;
  /// 0 if no reply came.
  int status = 0;
  /// What was gathered of its usage, and the reply's bytes that are still to be read for that.
  Json counts;
  std::string unread;
  bool is_compressed = false;
  bool is_events = false;
  /// As the log has them.
  const char* ending = "cancelled";
  std::string error;
};

/// Reads a copy of what passes a gateway, for the journal. Safe to use from any thread.
class GatewayTelemetry {
 public:
  /// All of these must outlive it.
  GatewayTelemetry(const Upstream& upstream, Telemetry& journal, RequestRecorder& recorder,
                   insight::Prices prices);
  GatewayTelemetry(const GatewayTelemetry&) = delete;
  GatewayTelemetry& operator=(const GatewayTelemetry&) = delete;
  ~GatewayTelemetry() { journal_.catch_up(); }

  void report(Transit transit);
  /// Takes the text of a deleted response out of the records and the diagnosis, and waits for that.
  /// Returns the records of its rounds. Given a `sender`, it leaves those of other senders.
  std::vector<insight::Record> forget(const std::string& tenant,
                                      const std::optional<std::string>& sender,
                                      const std::string& response_id);
  /// The same for the requests that have named a deleted handle, or still do.
  void forget_handle(const std::string& tenant, const std::string& handle);
  /// The same for the responses that ended up unstored, which may repeat any deleted text.
  std::vector<insight::Record> forget_unstored(const std::string& tenant,
                                               const std::string& sender);

 private:
  void redact(const std::vector<insight::Record>& records, std::span<const Owner> owners = {});
  RequestStats process(Transit& transit);
  insight::Record explain(const Transit& transit, const std::string& model, Json body,
                          const std::optional<ReportedUsage>& reported, Owner owner);

  const Upstream& upstream_;
  Telemetry& journal_;
  RequestRecorder& recorder_;
  Auditor auditor_;
  ErasedOwners deleted_handles_;
  /// By model, since a proxy may have another provider behind each.
  insight::Recent<bool> reports_hits_{1024};
};

}  // namespace reprise
