#include "gateway/gateway_telemetry.h"

#include <array>
#include <utility>

#include "base/inflate.h"
#include "base/text.h"
#include "protocol/events.h"

namespace reprise {
namespace {

using Counts = insight::Record::Counts;

Json json_or_null(std::string_view text) {
  try {
    return text.size() <= kMaxBodyBytes ? parse_json(text) : Json();
  } catch (const Error&) {
    return nullptr;
  }
}

Owner handle_owner(const std::string& tenant, const std::string& handle) {
  return owner_for(fmt::format("handle {}\n{}", tenant, handle));
}

Owner unstored_owner(const std::string& tenant, const std::string& sender) {
  return owner_for(fmt::format("unstored {}\n{}", tenant, sender));
}

// The unstored owner is erased at any deletion, and so also at that of a handle.
Owner record_owner(const Transit& transit, const Json& body) {
  // A summary for a stored response looks the same, and is not a first round.
  const bool only_continues = transit.first_round.empty() && member(body, "store") == false &&
                              member(body, "previous_response_id").is_string();
  if (transit.api == Api::kResponses &&
      (only_continues || transit.ending != std::string_view("stop")))
    return unstored_owner(transit.tenant, transit.sender);
  return transit.handle.empty() ? Owner::kListed : handle_owner(transit.tenant, transit.handle);
}

void read_the_rest(Transit& transit) {
  if (transit.unread.empty()) return;
  if (transit.is_compressed) transit.unread = inflated(transit.unread, kMaxBodyBytes);
  if (!transit.is_events) return transit.gather(json_or_null(transit.unread));
  EventReader events;
  events.feed(transit.unread + "\n\n");
  while (const std::optional<Event> event = events.next()) transit.gather(event->data);
}

// Gemini's answer for a cache that is gone.
std::optional<Miss> lost_cached_content(const Transit& transit) {
  if (transit.api != Api::kGemini || (transit.status != 403 && transit.status != 404) ||
      transit.unread.find("CachedContent not found") == std::string::npos)
    return std::nullopt;
  return Miss{.reason = Reason::kExpired,
              .path = "cachedContent",
              .advice =
                  "This cache has expired or was deleted. Make it again, and extend its ttl "
                  "while it is in use."};
}

std::string transit_measures(const Transit& transit, const insight::Record& record) {
  std::string line = fmt::format("status={}", transit.status);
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

void Transit::gather(const Json& data) {
  gather_usage(data, counts);
  if (!reply.empty()) return;
  const char* nested = api == Api::kMessages ? "message" : "response";
  const Json& head = data.contains(nested) ? data.at(nested) : data;
  const Json& named = member(head, api == Api::kGemini ? "responseId" : "id");
  if (!named.is_string()) return;
  reply = record_id(named.get_ref<const std::string&>());
  if (api == Api::kResponses && member(head, "store") != false) response = named;
}

GatewayTelemetry::GatewayTelemetry(const Upstream& upstream, Telemetry& journal,
                                   RequestRecorder& recorder, insight::Prices prices)
    : upstream_(upstream),
      journal_(journal),
      recorder_(recorder),
      auditor_(std::move(prices), size_t{64} << 20U) {}

void GatewayTelemetry::report(Transit transit) {
  std::string id = transit.id;
  journal_.report(std::move(id), std::chrono::milliseconds(1),
                  [this, own = std::move(transit)]() mutable { return process(own); });
}

std::vector<insight::Record> GatewayTelemetry::forget(const std::string& tenant,
                                                      const std::optional<std::string>& sender,
                                                      const std::string& response_id) {
  std::vector<insight::Record> rounds =
      journal_.ledger().rounds_of(tenant_label(tenant), response_id);
  std::erase_if(rounds, [&](const insight::Record& round) {
    return sender && !round.sender.empty() && round.sender != *sender;
  });
  redact(rounds);
  return rounds;
}

void GatewayTelemetry::forget_handle(const std::string& tenant, const std::string& handle) {
  if (handle.empty()) return;
  const std::array owners{handle_owner(tenant, handle)};
  journal_.post(handle, [this, owners] { deleted_handles_.add(owners); });
  redact(journal_.ledger().rounds_of(owners.front()), owners);
}

std::vector<insight::Record> GatewayTelemetry::forget_unstored(const std::string& tenant,
                                                               const std::string& sender) {
  const std::array owners{unstored_owner(tenant, sender)};
  std::vector<insight::Record> rounds = journal_.ledger().rounds_of(owners.front());
  redact(rounds, owners);
  return rounds;
}

// A handle may have thousands of records, and by their owner they take one transaction.
void GatewayTelemetry::redact(const std::vector<insight::Record>& records,
                              std::span<const Owner> owners) {
  if (records.empty()) return;
  std::unordered_set<std::string> ids;
  for (const insight::Record& record : records) ids.insert(record.id);
  journal_.post(records.front().id, [this, ids] { auditor_.forget(ids); });
  // Requests that have ended meanwhile may quote them, and `ledger` waits for those.
  insight::Ledger& ledger = journal_.ledger();
  if (!owners.empty()) ledger.redact("", owners);
  for (const std::string& id : ids) ledger.redact(id);
}

RequestStats GatewayTelemetry::process(Transit& transit) {
  read_the_rest(transit);
  Json body = json_or_null(transit.body);
  const std::string model = model_of(transit.path, body);
  std::optional<ReportedUsage> reported = read_reported_usage(transit.counts);
  // vLLM and SGLang leave out a count of 0, even if they are set to report it.
  if (reported)
    reported->has_cached = reports_hits_[std::hash<std::string>()(model)] |= reported->has_cached;

  const Owner owner = record_owner(transit, body);
  const bool is_unlisted = member(body, "store") == false ||
                           deleted_handles_.contains(handle_owner(transit.tenant, transit.handle));
  insight::Record record = explain(transit, model, std::move(body), reported,
                                   is_unlisted ? Owner::kUnlisted : Owner::kListed);
  record.owner = owner;
  record.client = transit.client;
  record.sender = transit.sender;
  record.response = transit.response;
  record.first_round = transit.first_round;
  record.reply = transit.reply;
  record.ttft_ms = transit.ttft_ms;
  record.layout = insight::brief_layout(std::move(transit.layout));
  if (is_unlisted) remove_excerpts(record);
  record.upstream["status"] = transit.status == 0 ? Json() : Json(transit.status);
  record.estimated = false;
  record.counts = Counts::kNone;
  if (reported) record.counts = reported->has_cached ? Counts::kAll : Counts::kNoCache;
  record.usage = reported ? reported->usage : Usage();
  record.usage.reuse = member(transit.counts, "reuse");
  if (transit.asks_to_blend && record.usage.reuse.is_null())
    record.usage.reuse = exact_instead("the upstream has not blended");
  if (record.counts != Counts::kAll) record.costs.reset();
  if (record.usage.cached_tokens > 0) record.tier = "upstream";
  if (record.counts == Counts::kNoCache) {
    record.upstream["advice"] =
        "The upstream does not report cached tokens. Start vLLM with "
        "--enable-prompt-tokens-details, or SGLang with --enable-cache-report.";
  } else if (!reported && transit.ending == std::string_view("stop")) {
    record.upstream["advice"] =
        "The reply has no usage. For a stream, send stream_options.include_usage, or start the "
        "gateway with --optimize.";
  }
  return {transit.tenant, record,        transit.total_ms,
          transit.ending, transit.error, transit_measures(transit, record)};
}

insight::Record GatewayTelemetry::explain(const Transit& transit, const std::string& model,
                                          Json body, const std::optional<ReportedUsage>& reported,
                                          Owner owner) {
  const std::string provider = upstream_.provider(transit.api, model);
  // A request that was refused has left nothing in the cache.
  if (transit.status / 100 == 2 && body.is_object()) {
    try {
      insight::Record record = auditor_.audit(
          {transit.id, transit.api, model, std::move(body), reported, provider, transit.account,
           transit.started_ms, transit.answered_ms, transit.has_volatile_suffix, owner});
      recorder_.add(transit.started_ms, transit.path, transit.body, transit.counts);
      return record;
    } catch (const RequestError&) {  // NOLINT(bugprone-empty-catch): its usage still counts.
    }
  }
  insight::Record record{transit.id, transit.started_ms, model, "", transit.id};
  record.upstream = {{"provider", provider}, {"expected_cached_tokens", nullptr}};
  record.miss = lost_cached_content(transit);
  if (reported) record.costs = auditor_.prices().costs(model, reported->usage, 0);
  return record;
}

}  // namespace reprise
