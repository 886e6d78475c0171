#include "protocol/openai_request.h"

#include <charconv>
#include <limits>

#include "base/digest.h"
#include "base/text.h"
#include "protocol/caches.h"
#include "protocol/field.h"
#include "protocol/openai_messages.h"

namespace reprise::openai {
namespace {

constexpr size_t kMaxChoices = 128;
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
constexpr int64_t kMaxTopLogprobs = 20;

size_t count(const Field& field, int64_t least,
             int64_t most = std::numeric_limits<int64_t>::max()) {
  return static_cast<size_t>(field.integer(least, most));
}

// Any size will do, since it is clamped to the context.
size_t token_limit(const Field& field) {
  return field.json().is_number() && field.json().get<double>() > 1e15 ? SIZE_MAX : count(field, 0);
}

void refuse_unsupported_chat_fields(const Field& body) {
  const auto allow_only = [&](const char* key, const Json& allowed, const char* complaint) {
    if (body[key] && std::ranges::count(allowed, body[key].json()) == 0)
      body[key].refuse(complaint, Fault::kUnsupported);
  };
  allow_only("tool_choice", Json::array({"auto", "none"}),
             "can only be auto or none: this server cannot force a call");
  allow_only("functions", Json::array({Json::array()}), "is not supported; use 'tools'");
  allow_only("modalities", Json::array({Json::array({"text"})}), "can only be text");
  allow_only("continue_final_message", Json::array({false}),
             "is not supported; use /v1/completions");
  allow_only("add_generation_prompt", Json::array({true}),
             "cannot be turned off; use /v1/completions");
}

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

Request read_shared_fields(const Field& body, const Sampling& defaults) {
  Request request;
  body["model"].text_or_empty();
  request.sampling = read_sampling(body, defaults);
  request.stop = read_stops(body["stop"]);
  request.cache_salt = body["cache_salt"].text_or_empty();
  request.handle = caches::read_handle_id(body);
  request.ignore_end_token = body["ignore_eos"].flag();
  request.stream = body["stream"].flag();
  request.stream_usage = body["stream_options"]["include_usage"].flag();
  if (const Field n = body["n"]) request.choices = count(n, 1, kMaxChoices);
  if (const Field format = body["response_format"]; format && format["type"].text() != "text") {
    format.refuse("can only be text: this server does not enforce a format", Fault::kUnsupported);
  }
  return request;
}

Prompt read_raw_prompt(const Field& field) {
  if (field.json().is_string()) return field.text();
  if (!field.json().is_array()) field.expected("a string or an array");
  Tokens tokens(field.size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = static_cast<Token>(field.at(i).integer(0, std::numeric_limits<Token>::max()));
  }
  return tokens;
}

}  // namespace

Request read_chat_request(const Json& json, const Sampling& defaults) {
  const Field body(json);
  Request request = read_shared_fields(body, defaults);
  request.prompts.emplace_back(read_conversation(body, request.handle.has_value()));
  for (const char* key : {"max_tokens", "max_completion_tokens"}) {
    if (const Field limit = body[key]) request.max_tokens = token_limit(limit);
  }
  const Field top = body["top_logprobs"];
  const size_t alternatives = top ? count(top, 0, kMaxTopLogprobs) : 0;
  if (body["logprobs"].flag()) {
    request.sampling.top_logprobs = alternatives;
  } else if (alternatives > 0) {
    top.refuse("needs 'logprobs' to be true");
  }
  refuse_unsupported_chat_fields(body);
  return request;
}

Request read_completion_request(const Json& json, const Sampling& defaults) {
  constexpr size_t kDefaultMaxTokens = 16;
  const Field body(json);
  Request request = read_shared_fields(body, defaults);
  if (request.handle)
    body["reprise"]["cache"].refuse("goes with messages, not with a prompt", Fault::kUnsupported);
  const Field prompt = body["prompt"];
  if (prompt.json().is_array() && prompt.size() > 0 && !prompt.at(0).json().is_number()) {
    if (prompt.size() * request.choices > kMaxChoices) {
      prompt.refuse(fmt::format("times 'n' makes {} replies, and the limit is {}",
                                prompt.size() * request.choices, kMaxChoices));
    }
    for (size_t i = 0; i < prompt.size(); ++i) {
      request.prompts.push_back(read_raw_prompt(prompt.at(i)));
    }
  } else {
    request.prompts.push_back(read_raw_prompt(prompt));
  }
  request.max_tokens = body["max_tokens"] ? token_limit(body["max_tokens"]) : kDefaultMaxTokens;
  request.echo = body["echo"].flag();
  if (const Field logprobs = body["logprobs"]) {
    request.sampling.top_logprobs = count(logprobs, 0, kMaxTopLogprobs);
    if (request.echo) {
      logprobs.refuse("cannot go with 'echo': a cached prompt has no logits", Fault::kUnsupported);
    }
  }
  if (!body["suffix"].text_or_empty().empty()) {
    body["suffix"].refuse("is not supported", Fault::kUnsupported);
  }
  if (const Field best_of = body["best_of"]; best_of && count(best_of, 1) > request.choices) {
    best_of.refuse("cannot be more than 'n'", Fault::kUnsupported);
  }
  return request;
}

}  // namespace reprise::openai
