#include "protocol/openai_request.h"

#include <utility>

#include "protocol/openai_parts.h"
#include "protocol/settings.h"

namespace reprise::openai {
namespace {

constexpr size_t kMaxChoices = 128;
constexpr int64_t kMaxTopLogprobs = 20;

Request read_shared_fields(const Field& body, std::string_view shape,
                           const RequestDefaults& defaults) {
  Request request = read_settings(body, shape, defaults);
  request.stream_usage = body["stream_options"]["include_usage"].flag();
  if (const Field n = body["n"]) request.choices = n.count(1, kMaxChoices);
  set_output(read_output_format(body["response_format"]), request);
  return request;
}

void read_chat_message(const Field& field, const Field& body, ConversationBuilder& builder) {
  field.object();
  Message& message = builder.add_message(read_role(field["role"]), field);
  message.name = field["name"].text_or_empty();
  if (const Field reasoning = field[field["reasoning"] ? "reasoning" : "reasoning_content"])
    builder.add_reasoning(reasoning);
  message.tool_call_id = field["tool_call_id"].text_or_empty();
  if (field["content"] || message.role != Role::kAssistant)
    read_content(field["content"], body, builder);
  if (const Field refusal = field["refusal"]) builder.add_text(refusal);
  for (const Field& call : field["tool_calls"].items()) read_call(call, call["id"], builder);
  builder.mark(read_cache_control(field));
  builder.add_extras(field);
}

// Unless the request says, a last message of the assistant's is continued where that can be meant.
// One with a name is another agent's.
bool continues_last_message(const Field& body, const Conversation& conversation,
                            const Request& request) {
  const Field continues = body["continue_final_message"];
  const Field opens = body["add_generation_prompt"];
  const Message* last = conversation.messages.empty() ? nullptr : &conversation.messages.back();
  const bool is_own = last != nullptr && last->role == Role::kAssistant;
  if (continues.flag() && !is_own) continues.refuse("needs the last message to be the assistant's");
  const bool result = continues ? continues.flag()
                                : is_own && !opens.flag() && !last->content.empty() &&
                                      last->tool_calls.empty() && last->name.empty() &&
                                      !last->is_settled && !request.output &&
                                      request.tool_choice.mode != ToolChoice::Mode::kRequired;
  if (opens && !opens.flag() && !result)
    opens.refuse("can be turned off only with 'continue_final_message'", Fault::kUnsupported);
  return result;
}

Prompt read_raw_prompt(const Field& field) {
  if (field.json().is_string()) return field.text();
  if (!field.json().is_array()) field.expected("a string or an array");
  return read_tokens(field);
}

}  // namespace

Conversation read_conversation(const Field& body, ConversationBuilder& builder) {
  for (const Field& message : body["messages"].items(kMaxMessages))
    read_chat_message(message, body, builder);
  const Field tools = body["tools"];
  for (const Field& entry : tools.items(kMaxTools))
    if (entry["type"].json() == "function") entry["function"]["name"].text();
  read_tools(tools, builder);
  read_cache_options(body, builder);
  Conversation conversation = builder.finish(body);
  conversation.effort = body["reasoning_effort"].text_or_empty();
  conversation.effort_path = "reasoning_effort";
  return conversation;
}

Request read_chat_request(const Json& json, const RequestDefaults& defaults) {
  const Field body(json);
  Request request = read_shared_fields(body, "chat", defaults);
  if (!request.handle) require_messages(body["messages"]);
  ConversationBuilder builder(defaults.images);
  Conversation conversation = read_conversation(body, builder);
  request.tool_choice = read_tool_choice(body);
  conversation.continues = continues_last_message(body, conversation, request);
  request.prompts.emplace_back(std::move(conversation));
  request.max_tokens = read_token_limit(
      body, body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens", defaults);
  const Field top = body["top_logprobs"];
  const size_t alternatives = top ? top.count(0, kMaxTopLogprobs) : 0;
  if (body["logprobs"].flag()) {
    request.sampling.top_logprobs = alternatives;
  } else if (alternatives > 0) {
    top.refuse("needs 'logprobs' to be true");
  }
  return request;
}

Request read_raw_request(const Field& body, std::string_view shape,
                         const RequestDefaults& defaults) {
  Request request = read_shared_fields(body, shape, defaults);
  for (const auto& [key, value] : body["reprise"].json().items()) {
    const bool is_of_reuse = key == "semantic" || key == "reuse" || key == "recompute";
    if (const Field field = body["reprise"][key]; field && !is_of_reuse)
      field.refuse("goes with messages, not with a prompt", Fault::kUnsupported);
  }
  const Field prompt = body["prompt"];
  if (!prompt && shape == "infill") return request;
  if (prompt.json().is_array() && prompt.size() > 0 && !prompt.at(0).json().is_number()) {
    if (prompt.size() * request.choices > kMaxChoices) {
      prompt.refuse(fmt::format("times 'n' makes {} replies, and the limit is {}",
                                prompt.size() * request.choices, kMaxChoices));
    }
    for (const Field& one : prompt.items()) request.prompts.push_back(read_raw_prompt(one));
  } else {
    request.prompts.push_back(read_raw_prompt(prompt));
  }
  return request;
}

Request read_completion_request(const Json& json, const RequestDefaults& defaults) {
  constexpr size_t kDefaultMaxTokens = 16;
  const Field body(json);
  Request request = read_raw_request(body, "completion", defaults);
  request.max_tokens = read_token_limit(body, "max_tokens", defaults, kDefaultMaxTokens);
  request.echo = body["echo"].flag();
  if (const Field logprobs = body["logprobs"])
    request.sampling.top_logprobs = logprobs.count(0, kMaxTopLogprobs);
  if (request.scores_prompt() && request.blend)
    body["echo"].refuse("with 'logprobs' cannot go with blending", Fault::kUnsupported);
  if (const Field suffix = body["suffix"]; !suffix.text_or_empty().empty()) {
    if (request.echo) suffix.refuse("cannot go with 'echo'", Fault::kUnsupported);
    request.infill = {suffix.text()};
  }
  if (const Field best_of = body["best_of"]; best_of && best_of.count(1) > request.choices) {
    best_of.refuse("cannot be more than 'n'", Fault::kUnsupported);
  }
  return request;
}

}  // namespace reprise::openai
