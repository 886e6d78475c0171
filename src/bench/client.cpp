#include "bench/client.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "protocol/events.h"
#include "protocol/reported_usage.h"

namespace reprise::bench {
namespace {

// The role's chunk does not count: some servers send it before they compute anything.
bool has_output(const Json& chunk) {
  const auto type = member_or<std::string>(chunk, "type", "");
  if (type.ends_with("delta") || type.find("complete") != std::string::npos) return true;
  return std::ranges::any_of(member(chunk, "choices"), [](const Json& choice) {
    const auto is_filled = [](const Json& value) {
      return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
    };
    const Json& delta = member(choice, "delta");
    return is_filled(member(choice, "text")) || is_filled(member(choice, "finish_reason")) ||
           std::ranges::any_of(
               std::array{"content", "reasoning_content", "reasoning", "tool_calls"},
               [&](const char* key) { return is_filled(member(delta, key)); });
  });
}

Json json_reply_to(const HttpCall& call) {
  const HttpReply reply = http_call(call);
  if (!reply.ok()) throw Refused(call.url, reply);
  return parse_json(reply.body);
}

}  // namespace

void Totals::add(const Measurement& run) {
  prompt_tokens += run.prompt_tokens;
  cached_tokens += run.cached_tokens.value_or(0);
  output_tokens += run.output_tokens;
  ttft_ms.push_back(run.ttft_ms);
}

Refused::Refused(const std::string& url, const HttpReply& reply)
    : Error("{} answered {}: {}", url, reply.status, excerpt(trim(reply.body))),
      status(reply.status) {}

Client::Client(Target target) : target_(std::move(target)) {
  std::string& url = target_.url;
  while (url.ends_with('/')) url.pop_back();
  if (url.ends_with("/v1")) url.resize(url.size() - 3);

  const HttpReply reply = http_call({.url = url + "/v1/models", .token = target_.api_key});
  const Json listing = Json::parse(reply.body, nullptr, false);
  const Json& models = member(listing, "data");
  for (const Json& model : models) {
    if (target_.model.empty()) target_.model = member_or<std::string>(model, "id", "");
    if (models.size() > 1 && member(model, "id") != target_.model) continue;
    for (const Json* size : {&member(model, "max_model_len"), &member(model, "meta", "n_ctx")}) {
      if (size->is_number_unsigned()) context_ = size->get<size_t>();
    }
  }
  if (target_.model.empty()) {
    throw Error("{}/v1/models answered {} and lists no model; give --model", url, reply.status);
  }
}

HttpCall Client::call(const std::string& path, const Json& body) const {
  return {.url = target_.url + path,
          .headers = {"Content-Type: application/json", "Expect:"},
          .token = target_.api_key,
          .body = dump_json(body)};
}

Json Client::get(const std::string& path) const {
  return json_reply_to({.url = target_.url + path, .token = target_.api_key});
}

Json Client::post(const std::string& path, const Json& body) const {
  return json_reply_to(call(path, body));
}

Tokens Client::tokenize(const Json& body) const {
  return post("/tokenize", body).at("tokens").get<Tokens>();
}

Measurement Client::measure(const std::string& path, Json body) const {
  body["model"] = target_.model;
  body["stream"] = true;
  if (path.find("/completions") != std::string::npos)
    body["stream_options"] = {{"include_usage", true}};
  HttpCall request = call(path, body);

  Measurement result;
  Json counts;
  EventReader events;
  const Clock::time_point start = Clock::now();
  request.on_body = [&](long /*status*/, std::string_view bytes) {
    events.feed(bytes);
    while (const std::optional<Event> event = events.next()) {
      const Json& chunk = event->data;
      if (const Json& error = member(chunk, "error"); !error.is_null()) {
        throw Error("{} failed in mid-stream: {}", request.url, excerpt(dump_json(error)));
      }
      if (result.ttft_ms == 0 && has_output(chunk)) result.ttft_ms = milliseconds_since(start);
      for (const Json& choice : member(chunk, "choices"))
        result.content += string_in(member(choice, "delta", "content"));
      gather_usage(chunk, counts);
    }
  };
  const HttpReply reply = http_call(request);
  result.total_ms = milliseconds_since(start);
  if (!reply.ok()) throw Refused(request.url, reply);
  const auto reported = read_reported_usage({{"usage", member(counts, "usage")}});
  if (!reported)
    throw Error("{} sent no usage in its stream, so there is nothing to measure", request.url);
  result.prompt_tokens = reported->usage.prompt_tokens;
  result.output_tokens = reported->usage.completion_tokens;
  if (reported->has_cached) result.cached_tokens = reported->usage.cached_tokens;
  return result;
}

Json chat_message(const char* role, const std::string& content) {
  return {{"role", role}, {"content", content}};
}

std::string fixed(const Json& number, int digits) {
  return fmt::format("{:.{}f}", number.get<double>(), digits);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace reprise::bench
