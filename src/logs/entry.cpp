#include "logs/entry.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ctime>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "protocol/events.h"
#include "protocol/field.h"

namespace reprise::logs {
namespace {

// Messages and Chat Completions can look alike, and then either will do.
bool is_anthropic(const Json& body) {
  const auto has_block = [](const Json& message) {
    return std::ranges::any_of(member(message, "content"), [](const Json& block) {
      const Json& type = member(block, "type");
      return type == "tool_use" || type == "tool_result" || type == "thinking" || type == "image";
    });
  };
  return body.contains("system") || std::ranges::any_of(member(body, "messages"), has_block) ||
         std::ranges::any_of(member(body, "tools"),
                             [](const Json& tool) { return tool.contains("input_schema"); });
}

bool is_at_limit(const Json& data) {
  const Json& choices = member(data, "choices");
  return member(data, "stop_reason") == "max_tokens" ||
         member(data, "delta", "stop_reason") == "max_tokens" ||
         member(reply_in(data), "status") == "incomplete" ||
         std::ranges::any_of(choices,
                             [](auto& one) { return member(one, "finish_reason") == "length"; });
}

}  // namespace

void Entry::set_request(std::string_view path, Json request) {
  const std::string known = path.empty() ? path_for(request) : std::string(path);
  if (known.empty()) throw Error("it has no messages, input or prompt");
  const std::optional<Api> found = api_of(known);
  if (!found) throw Error("{} is not the path of a request for a reply", excerpt(known));
  api = *found;
  if (model.empty()) model = model_of(known, request);
  body = std::move(request);
}

void Entry::set_response(const Json& response) {
  Json counts;
  std::string id;
  const auto take = [&](const Json& data) {
    if (!data.is_object()) return;
    gather_usage(data, counts);
    if (model.empty()) model = model_of("", reply_in(data));
    if (id.empty()) id = string_in(any_member(reply_in(data), {"id", "responseId"}));
    if (outcome.empty()) outcome = "stop";
    if (is_at_limit(data)) outcome = "length";
    if (is_error_reply(data)) outcome = "failed";
  };
  const Json whole = embedded_json(response);
  if (whole.is_string()) {
    EventReader events;
    events.feed(string_in(whole) + "\n\n");
    while (const std::optional<Event> event = events.next()) take(event->data);
  }
  if (whole.is_array()) std::ranges::for_each(whole, take);
  take(whole);
  if (std::optional<ReportedUsage> usage = read_reported_usage(counts)) reported = std::move(usage);
  set_reply_id(id);
}

// Some servers' ids have only three digits, so the counts are a part of the key.
void Entry::set_reply_id(const std::string& id) {
  if (!key.empty() || id.empty() || !reported) return;
  key = fmt::format("reply {} {} {}", id, reported->usage.prompt_tokens,
                    reported->usage.completion_tokens);
}

std::string path_for(const Json& body) {
  if (body.contains("messages"))
    return is_anthropic(body) ? "/v1/messages" : "/v1/chat/completions";
  if (body.contains("contents")) return "/v1beta/models/:generateContent";
  if (body.contains("input")) return "/v1/responses";
  return body.contains("prompt") ? "/v1/completions" : "";
}

std::optional<int64_t> logged_time(const Json& time) {
  std::string text = string_in(time);
  if (const Json count = text.empty() ? time : json_or_null(text); is_number(count)) {
    // Each unit's times from 1973 to 5138 are apart from the others'.
    double ms = 1000 * count.get<double>();
    for (int unit = 0; unit < 3 && ms > 1e14; ++unit) ms /= 1000;
    return ms > 0 && ms <= 1e14 ? std::optional(std::llround(ms)) : std::nullopt;
  }
  constexpr size_t kDateBytes = 10;
  if (text.size() > kDateBytes && text[kDateBytes] == ' ') text[kDateBytes] = 'T';
  std::tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  const std::string fraction(rest, std::strspn(rest, ".0123456789"));
  std::tm zone{};
  strptime(rest + fraction.size(), "%z", &zone);
  const double seconds = fraction.starts_with('.') ? std::strtod(fraction.c_str(), nullptr) : 0;
  const int64_t ms = (1000 * (timegm(&parts) - zone.tm_gmtoff)) + std::llround(1000 * seconds);
  return ms > 0 ? std::optional(ms) : std::nullopt;
}

Json embedded_json(Json value) {
  const std::string_view text = trim_start(string_in(value));
  if (!text.starts_with('{') && !text.starts_with('[')) return value;
  Json inner = json_or_null(string_in(value));
  return inner.is_null() ? std::move(value) : std::move(inner);
}

Json take_member(Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() ? Json() : std::move(*found);
}

const Json& any_member(const Json& object, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (const Json& value = member(object, key); !value.is_null()) return value;
  }
  return member(object, *keys.begin());
}

std::optional<ReportedUsage> counted_usage(size_t prompt, std::optional<size_t> read,
                                           size_t written, size_t long_written, size_t output) {
  if (prompt == 0) return std::nullopt;
  const size_t cached = std::min(read.value_or(0), prompt);
  written = std::min(written, prompt - cached);
  return ReportedUsage{{prompt, cached, written, std::min(long_written, written), output},
                       read.has_value()};
}

}  // namespace reprise::logs
