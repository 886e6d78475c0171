#include "gateway/gateway_telemetry.h"

#include <array>
#include <utility>

#include "base/inflate.h"
#include "protocol/events.h"
#include "protocol/field.h"

namespace reprise {
namespace {

using Counts = insight::Record::Counts;

Owner handle_owner(const std::string& tenant, const std::string& handle) {
  return owner_for(fmt::format("handle {}\n{}", tenant, handle));
}

Owner unstored_owner(const std::string& tenant, const std::string& sender) {
  return owner_for(fmt::format("unstored {}\n{}", tenant, sender));
}

// The unstored owner is erased at any deletion, and so also at that of a handle.
Owner record_owner(const CallReport& call) {
  const RequestStats& stats = call.stats;
  const Json& body = call.body.parsed;
  // A summary for a stored response looks the same, and is not a first round.
  const bool only_continues = stats.record.first_round.empty() && member(body, "store") == false &&
                              member(body, "previous_response_id").is_string();
  if (call.api == Api::kResponses && (only_continues || stats.record.outcome != "stop"))
    return unstored_owner(stats.tenant, stats.record.sender);
  return call.handle.empty() ? Owner::kListed : handle_owner(stats.tenant, call.handle);
}

// Parses what the request and its reply have passed by unparsed.
void parse_the_rest(CallReport& call) {
  if (call.body.parsed.is_null() && call.body.text.size() <= kMaxBodyBytes)
    call.body.parsed = json_or_null(call.body.text);
  if (call.unread.empty()) return;
  if (call.is_compressed) call.unread = inflated(call.unread, kMaxBodyBytes);
  if (!call.is_events) return call.gather(json_or_null(call.unread));
  EventReader events;
  events.feed(call.unread + "\n\n");
  while (const std::optional<Event> event = events.next()) call.gather(event->data);
}

// Gemini's answer for a cache that is gone.
std::optional<Miss> lost_cached_content(const CallReport& call) {
  if (call.api != Api::kGemini || (call.status != 403 && call.status != 404) ||
      call.unread.find("CachedContent not found") == std::string::npos)
    return std::nullopt;
  return Miss{.reason = Reason::kExpired,
              .path = "cachedContent",
              .advice =
                  "This cache has expired or was deleted. Make it again, and extend its ttl "
                  "while it is in use."};
}

std::string upstream_log_fields(int status, const insight::Record& record) {
  std::string line = fmt::format("status={}", status);
  if (record.counts != Counts::kNone)
    line += fmt::format(" prompt={} output={}", record.usage.prompt_tokens,
                        record.usage.completion_tokens);
  if (record.counts == Counts::kAll)
    line += fmt::format(" cached={} written={}", record.usage.cached_tokens,
                        record.usage.written_tokens);
  if (const Json& expected = member(record.upstream, "expected_cached_tokens"); !expected.is_null())
    line += " expected=" + dump_json(expected);
  if (record.ttft_ms) line += fmt::format(" ttft={:.1f}ms", *record.ttft_ms);
  return line;
}

}  // namespace

void CallReport::gather(const Json& data) {
  gather_usage(data, counts);
  insight::Record& record = stats.record;
  if (!record.reply.empty()) return;
  const Json& head = reply_in(data);
  const Json& id = member(head, api == Api::kGemini ? "responseId" : "id");
  if (!id.is_string()) return;
  record.reply = record_id(id.get_ref<const std::string&>());
  if (api == Api::kResponses && member(head, "store") != false) record.response = id;
}

GatewayTelemetry::GatewayTelemetry(const Upstream& upstream, Telemetry& telemetry,
                                   RequestRecorder& recorder)
    : upstream_(upstream),
      telemetry_(telemetry),
      recorder_(recorder),
      explainer_(telemetry.prices(), size_t{64} << 20U) {}

void GatewayTelemetry::report(CallReport call) {
  std::string id = call.stats.record.id;
  running().remove(id);
  telemetry_.report(std::move(id), std::chrono::milliseconds(1),
                    [this, own = std::move(call)]() mutable { return complete(own); });
}

std::vector<insight::Record> GatewayTelemetry::forget(const std::string& tenant,
                                                      const std::optional<std::string>& sender,
                                                      const std::string& response_id) {
  std::vector<insight::Record> rounds =
      telemetry_.ledger().rounds_of(insight::tenant_label(tenant), response_id);
  std::erase_if(rounds, [&](const insight::Record& round) {
    return sender && !round.sender.empty() && round.sender != *sender;
  });
  redact(rounds);
  return rounds;
}

void GatewayTelemetry::forget_handle(const std::string& tenant, const std::string& handle) {
  if (handle.empty()) return;
  const std::array owners{handle_owner(tenant, handle)};
  telemetry_.post(handle, [this, owners] { deleted_handles_.add(owners); });
  redact(telemetry_.ledger().rounds_of(owners.front()), owners);
}

std::vector<insight::Record> GatewayTelemetry::forget_unstored(const std::string& tenant,
                                                               const std::string& sender) {
  const std::array owners{unstored_owner(tenant, sender)};
  std::vector<insight::Record> rounds = telemetry_.ledger().rounds_of(owners.front());
  redact(rounds, owners);
  return rounds;
}

// A handle may have thousands of records, and by their owner they take one transaction.
void GatewayTelemetry::redact(const std::vector<insight::Record>& records,
                              std::span<const Owner> owners) {
  if (records.empty()) return;
  std::unordered_set<std::string> ids;
  for (const insight::Record& record : records) ids.insert(record.id);
  telemetry_.post(records.front().id, [this, ids] { explainer_.forget(ids); });
  // Requests that have ended meanwhile may quote them, and `ledger` waits for those.
  insight::Ledger& ledger = telemetry_.ledger();
  if (!owners.empty()) ledger.redact("", owners);
  for (const std::string& id : ids) ledger.redact(id);
}

RequestStats GatewayTelemetry::complete(CallReport& call) {
  parse_the_rest(call);
  RequestStats& stats = call.stats;
  insight::Record& record = stats.record;
  record.model = model_of(call.path, call.body.parsed);
  record.owner = record_owner(call);
  std::optional<ReportedUsage> reported = read_reported_usage(call.counts);
  // vLLM and SGLang leave out a count of 0, even if they are set to report it.
  if (reported)
    reported->has_cached = reports_hits_[std::hash<std::string>()(record.model)] |=
        reported->has_cached;

  const bool is_unlisted = member(call.body.parsed, "store") == false ||
                           deleted_handles_.contains(handle_owner(stats.tenant, call.handle));
  explain(call, reported, is_unlisted ? Owner::kUnlisted : Owner::kListed);
  record.layout = insight::brief_layout(std::move(record.layout));
  if (is_unlisted) remove_excerpts(record);
  record.upstream["status"] = call.status == 0 ? Json() : Json(call.status);
  record.estimated = false;
  record.counts = Counts::kNone;
  if (reported) record.counts = reported->has_cached ? Counts::kAll : Counts::kNoCache;
  record.usage = reported ? reported->usage : Usage();
  record.usage.reuse = member(call.counts, "reuse");
  if (call.asks_to_blend && record.usage.reuse.is_null())
    record.usage.reuse = exact_instead("the upstream has not blended");
  if (record.counts != Counts::kAll) record.costs.reset();
  if (record.usage.cached_tokens > 0) record.tier = "upstream";
  if (record.counts == Counts::kNoCache) {
    record.upstream["advice"] =
        "The upstream does not report cached tokens. Start vLLM with "
        "--enable-prompt-tokens-details, or SGLang with --enable-cache-report.";
  } else if (!reported && stats.record.outcome == "stop") {
    record.upstream["advice"] =
        "The reply has no usage. For a stream, send stream_options.include_usage, or start the "
        "gateway with --optimize.";
  }
  stats.log_fields = upstream_log_fields(call.status, record);
  return std::move(stats);
}

void GatewayTelemetry::explain(CallReport& call, const std::optional<ReportedUsage>& reported,
                               Owner owner) {
  insight::Record& record = call.stats.record;
  const std::string provider = upstream_.provider(call.api, record.model);
  // A request that was refused has left nothing in the cache.
  if (call.status / 100 == 2 && call.body.parsed.is_object()) {
    try {
      record = explainer_.explain(
          {record.id, call.api, record.model, std::move(call.body.parsed), reported, provider,
           call.account, record.time, call.answered_ms, call.has_volatile_suffix, owner},
          record);
      recorder_.add(record.time.value_or(0), call.path, call.body.text, call.counts);
      return;
    } catch (const RequestError&) {  // NOLINT(bugprone-empty-catch): its usage still counts.
    }
  }
  record.conversation = record.id;
  record.upstream = {{"provider", provider}, {"expected_cached_tokens", nullptr}};
  record.miss = lost_cached_content(call);
  if (reported) record.costs = explainer_.prices().costs(record.model, reported->usage, 0);
}

}  // namespace reprise
