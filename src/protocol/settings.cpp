#include "protocol/settings.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "protocol/api.h"
#include "protocol/caches.h"
#include "protocol/field_rules.h"
#include "protocol/layout_field.h"

namespace reprise {
namespace {

constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
constexpr size_t kMaxGrammarBytes = size_t{256} << 10U;

// llama-server and vLLM take -1 for no limit.
std::optional<size_t> read_limit(const Field& field) {
  if (!field || field.integer(-1) == -1) return std::nullopt;
  return field.count();
}

void read_logit_bias(const Field& field, Sampling& sampling) {
  if (!field) return;
  // llama-server's clients send pairs, in which false bans a token.
  if (field.json().is_array()) {
    for (const Field& pair : field.items()) {
      if (pair.size() != 2) pair.expected("a token id and its bias");
      sampling.logit_bias.emplace_back(
          pair.at(0).integer(0, std::numeric_limits<Token>::max()),
          pair.at(1).json() == false ? -100 : pair.at(1).number(-100, 100));
    }
    return;
  }
  for (const auto& [key, value] : field.object().items()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) {
      field.refuse(fmt::format("must have token ids as keys, not \"{}\"", excerpt(key)));
    }
    sampling.logit_bias.emplace_back(token, Field(value, "logit_bias." + key).number(-100, 100));
  }
}

// To llama-server and vLLM, -1 asks for a random seed.
bool is_fixed_seed(const Field& seed) {
  return seed && (seed.json().is_number_unsigned() || seed.json() != -1);
}

Sampling read_sampling(const Field& body, const RequestDefaults& defaults) {
  Sampling sampling = defaults.sampling;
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
  if (const Field seed = body["seed"]; is_fixed_seed(seed)) {
    sampling.seed = seed.json().is_number_unsigned()
                        ? seed.json().get<uint64_t>()
                        : static_cast<uint64_t>(seed.integer(std::numeric_limits<int64_t>::min()));
  } else if (seed || !defaults.has_seed) {
    sampling.seed = random_bits();
  }
  read_logit_bias(body["logit_bias"], sampling);
  if (const Field window = body["repeat_last_n"]) sampling.penalty_window = read_limit(window);
  sampling.min_tokens = read_limit(body["min_tokens"]).value_or(0);
  return sampling;
}

Json read_schema(const Field& field) {
  if (!field.json().is_string()) return field.object();
  try {
    if (Json schema = parse_json(field.text()); schema.is_object()) return schema;
  } catch (const Error& error) {
    field.refuse(fmt::format("is not JSON: {}", error.what()));
  }
  field.expected("a JSON Schema");
}

Json read_guide(const Field& field, OutputFormat::Kind kind) {
  if (kind == OutputFormat::Kind::kSchema) return read_schema(field);
  size_t bytes = 0;
  if (kind == OutputFormat::Kind::kChoice) {
    if (field.size() == 0) field.refuse("must have at least one string");
    for (const Field& item : field.items()) bytes += item.text().size() + 1;
  } else {
    bytes = field.text().size();
  }
  if (bytes > kMaxGrammarBytes)
    field.refuse(fmt::format("is longer than {} bytes", kMaxGrammarBytes));
  return field.json();
}

// The ways in which llama-server and vLLM constrain a reply. Their clients send "" for none.
void read_guides(const Field& body, Request& request) {
  using Kind = OutputFormat::Kind;
  const auto read = [&](Kind kind, std::initializer_list<Field> fields) {
    for (const Field& field : fields) {
      // NOLINTNEXTLINE(readability-container-size-empty): a string is never an empty JSON value.
      if (field && field.json() != "")
        set_output({{kind, read_guide(field, kind), true, field.path()}}, request);
    }
  };
  const Field structured = body["structured_outputs"];
  read(Kind::kSchema, {body["json_schema"], body["guided_json"], structured["json"]});
  read(Kind::kRegex, {body["guided_regex"], structured["regex"]});
  read(Kind::kChoice, {body["guided_choice"], structured["choice"]});
  read(Kind::kGrammar, {body["grammar"], body["guided_grammar"], structured["grammar"]});
  if (const Field any = structured["json_object"]; any.flag())
    set_output({{Kind::kSchema, {{"type", "object"}}, true, any.path()}}, request);
}

}  // namespace

Request read_settings(const Field& body, std::string_view shape, const RequestDefaults& defaults) {
  check_fields(shape, body.json());
  Request request;
  body["model"].text_or_empty();
  request.sampling = read_sampling(body, defaults);
  request.cache_salt = body["cache_salt"].text_or_empty();
  request.handle = caches::read_handle_id(body);
  request.layout = read_layout(body["reprise"]);
  request.blend = read_blend(body["reprise"]);
  request.ignore_end_token = body["ignore_eos"].flag();
  request.stream = body["stream"].flag();
  if (const Field store = body["store"]; store && !store.flag()) request.owner = Owner::kUnlisted;
  add_stops(body["stop"], request);
  request.stop_tokens = read_tokens(body["stop_token_ids"], kMaxStops);
  request.stream_progress = body["return_progress"].flag();
  request.reasoning_budget = defaults.reasoning_budget;
  for (const char* key :
       {"reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget"}) {
    if (body[key]) request.reasoning_budget = read_limit(body[key]);
  }
  read_guides(body, request);
  return request;
}

RequestDefaults read_defaults(const Json& fields, Sampling recommended) {
  const Field body(fields);
  RequestDefaults defaults{.sampling = read_sampling(body, {std::move(recommended)}),
                           .has_seed = is_fixed_seed(body["seed"]),
                           .max_tokens = read_limit(body["max_tokens"]),
                           .reasoning_budget = read_limit(body["reasoning_budget"]),
                           .effort = body["reasoning_effort"].text_or_empty()};
  if (const Field variables = body["chat_template_kwargs"])
    defaults.template_variables = variables.object();
  if (const Field thinks = body["reasoning"]; thinks && thinks.json() != "auto") {
    if (thinks.json() != "on" && thinks.json() != "off") thinks.expected("on, off or auto");
    defaults.template_variables["enable_thinking"] = thinks.json() == "on";
  }
  return defaults;
}

size_t read_token_limit(const Field& body, std::string_view key, const RequestDefaults& defaults,
                        size_t usual) {
  const Field own = body[key];
  if (!own && !body["n_predict"]) return defaults.max_tokens.value_or(usual);
  const std::optional<size_t> most = read_limit(body["n_predict"]);
  if (is_number(own.json()) && own.json().get<double>() > 1e15) return most.value_or(SIZE_MAX);
  if (const std::optional<size_t> limit = read_limit(own))
    return std::min(*limit, most.value_or(SIZE_MAX));
  return most.value_or(defaults.max_tokens.value_or(SIZE_MAX));
}

void add_stops(const Field& field, Request& request) {
  const auto add = [&](const Field& stop) {
    if (!stop.text(kMaxStopBytes).empty()) request.stop.push_back(stop.text());
  };
  if (field.json().is_array()) {
    for (const Field& item : field.items(kMaxStops)) add(item);
  } else if (field) {
    if (!field.json().is_string()) field.expected("a string or an array of strings");
    add(field);
  }
  if (!request.stop.empty() && request.sampling.min_tokens > 0)
    field.refuse("cannot go with 'min_tokens'; use 'stop_token_ids'", Fault::kUnsupported);
}

void set_output(std::optional<OutputFormat> format, Request& request) {
  if (!format) return;
  if (request.output) {
    throw RequestError(Fault::kInvalid, format->field, "'{}' cannot go with '{}'; send only one",
                       format->field, request.output->field);
  }
  request.output = std::move(format);
}

std::optional<std::string> read_earlier_id(const Field& field) {
  if (!field) return std::nullopt;
  return record_id(field.text());
}

Tokens read_tokens(const Field& field, size_t most) {
  Tokens tokens(field.size(most));
  for (size_t i = 0; i < tokens.size(); ++i)
    tokens[i] = static_cast<Token>(field.at(i).integer(0, std::numeric_limits<Token>::max()));
  return tokens;
}

void require_messages(const Field& messages) {
  if (!messages) messages.expected("an array");
  if (messages.size() == 0) messages.refuse("must have at least one message");
}

}  // namespace reprise
