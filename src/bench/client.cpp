#include "bench/client.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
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

// Messages has usage at the start and the end of a stream, Responses within its last event.
void gather_usage(const Json& chunk, Json& usage) {
  for (const Json* holder : {&chunk, &member(chunk, "message"), &member(chunk, "response")}) {
    if (member(*holder, "usage").is_object()) usage.update(member(*holder, "usage"));
  }
}

void read_usage(const Json& usage, Measurement& result) {
  const std::optional<ReportedUsage> reported = read_reported_usage({{"usage", usage}});
  if (!reported) return;
  result.prompt_tokens = reported->usage.prompt_tokens;
  result.output_tokens = reported->usage.completion_tokens;
  if (reported->has_cached) result.cached_tokens = reported->usage.cached_tokens;
}

}  // namespace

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
    for (const Json* size :
         {&member(model, "max_model_len"), &member(member(model, "meta"), "n_ctx")}) {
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
  const HttpReply reply = http_call({.url = target_.url + path, .token = target_.api_key});
  if (!reply.ok()) throw Refused(target_.url + path, reply);
  return parse_json(reply.body);
}

Json Client::post(const std::string& path, const Json& body) const {
  const HttpReply reply = http_call(call(path, body));
  if (!reply.ok()) throw Refused(target_.url + path, reply);
  return parse_json(reply.body);
}

Measurement Client::measure(const std::string& path, Json body) const {
  body["model"] = target_.model;
  body["stream"] = true;
  if (path.find("/completions") != std::string::npos)
    body["stream_options"] = {{"include_usage", true}};
  HttpCall request = call(path, body);

  Measurement result;
  Json usage = Json::object();
  std::string pending;
  const Clock::time_point start = Clock::now();
  request.on_body = [&](long /*status*/, std::string_view bytes) {
    pending += bytes;
    for (size_t end = 0; (end = pending.find('\n')) != std::string::npos;
         pending.erase(0, end + 1)) {
      if (!pending.starts_with("data:")) continue;
      const Json chunk = Json::parse(pending.substr(5, end - 5), nullptr, false);
      if (const Json& error = member(chunk, "error"); !error.is_null()) {
        throw Error("{} failed in mid-stream: {}", request.url, excerpt(dump_json(error)));
      }
      if (result.ttft_ms == 0 && has_output(chunk)) result.ttft_ms = milliseconds_since(start);
      for (const Json& choice : member(chunk, "choices")) {
        if (const Json& text = member(member(choice, "delta"), "content"); text.is_string())
          result.content += text.get<std::string>();
      }
      gather_usage(chunk, usage);
    }
  };
  const HttpReply reply = http_call(request);
  result.total_ms = milliseconds_since(start);
  if (!reply.ok()) throw Refused(request.url, reply);
  read_usage(usage, result);
  if (result.prompt_tokens == 0)
    throw Error("{} sent no usage in its stream, so there is nothing to measure", request.url);
  return result;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace reprise::bench
