#include "protocol/settings.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/digest.h"
#include "base/text.h"
#include "protocol/api.h"
#include "protocol/caches.h"
#include "protocol/layout_field.h"

namespace reprise {
namespace {

constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;

void read_logit_bias(const Field& field, Sampling& sampling) {
  if (!field) return;
  for (const auto& [key, value] : field.object().items()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) {
      field.refuse(fmt::format("must have token ids as keys, not \"{}\"", excerpt(key)));
    }
    sampling.logit_bias.emplace_back(token, Field(value, "logit_bias." + key).number(-100, 100));
  }
}

Sampling read_sampling(const Field& body, Sampling sampling) {
  const auto read = [&](const char* key, float& target, double least, double most) {
    if (const Field field = body[key]) target = static_cast<float>(field.number(least, most));
  };
  read("temperature", sampling.temperature, 0, 2);
  read("top_p", sampling.top_p, 0, 1);
  read("min_p", sampling.min_p, 0, 1);
  read("frequency_penalty", sampling.frequency_penalty, -2, 2);
  read("presence_penalty", sampling.presence_penalty, -2, 2);
  read("repeat_penalty", sampling.repetition_penalty, 0.01, 10);
  read("repetition_penalty", sampling.repetition_penalty, 0.01, 10);
  // vLLM's clients turn top-k off with -1.
  if (const Field top_k = body["top_k"]) {
    sampling.top_k = static_cast<size_t>(std::max<int64_t>(top_k.integer(-1), 0));
  }
  sampling.seed = random_bits();
  if (const Field seed = body["seed"]) {
    sampling.seed = seed.json().is_number_unsigned()
                        ? seed.json().get<uint64_t>()
                        : static_cast<uint64_t>(seed.integer(std::numeric_limits<int64_t>::min()));
  }
  read_logit_bias(body["logit_bias"], sampling);
  return sampling;
}

}  // namespace

Request read_settings(const Field& body, const Sampling& defaults) {
  Request request;
  body["model"].text_or_empty();
  request.sampling = read_sampling(body, defaults);
  request.cache_salt = body["cache_salt"].text_or_empty();
  request.handle = caches::read_handle_id(body);
  request.layout = read_layout(body["reprise"]);
  request.blend = read_blend(body["reprise"]);
  request.ignore_end_token = body["ignore_eos"].flag();
  request.stream = body["stream"].flag();
  return request;
}

size_t read_token_limit(const Field& field) {
  if (!field || (field.json().is_number() && field.json().get<double>() > 1e15)) return SIZE_MAX;
  return static_cast<size_t>(field.integer(0));
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  const auto add = [&](const Field& stop) {
    if (stop.text().size() > kMaxStopBytes) {
      stop.refuse(fmt::format("is longer than {} bytes", kMaxStopBytes));
    }
    if (!stop.text().empty()) stops.push_back(stop.text());
  };
  if (field.json().is_array()) {
    for (size_t i = 0; i < field.size(kMaxStops); ++i) add(field.at(i));
  } else if (field) {
    if (!field.json().is_string()) field.expected("a string or an array of strings");
    add(field);
  }
  return stops;
}

std::optional<std::string> read_earlier_id(const Field& field) {
  if (!field) return std::nullopt;
  return record_id(field.text());
}

void require_messages(const Field& messages) {
  if (!messages) messages.expected("an array");
  if (messages.size() == 0) messages.refuse("must have at least one message");
}

void allow_only(const Field& field, const Json& allowed, std::string_view complaint) {
  if (field && std::ranges::count(allowed, field.json()) == 0)
    field.refuse(complaint, Fault::kUnsupported);
}

}  // namespace reprise
