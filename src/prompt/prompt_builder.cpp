#include "prompt/prompt_builder.h"

#include <optional>
#include <utility>

#include "base/error.h"

namespace reprise {
namespace {

Json escaped(const Json& value, const Markers& markers) {
  if (value.is_string()) return markers.escape(value.get_ref<const std::string&>());
  if (value.is_array()) {
    Json items = Json::array();
    for (const Json& item : value) items.push_back(escaped(item, markers));
    return items;
  }
  if (!value.is_object()) return value;
  // Built in one go, since adding keys one by one would search the object for each.
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& [key, item] : value.items()) {
    members.emplace_back(markers.escape(key), escaped(item, markers));
  }
  return Json::object_t(std::move_iterator(members.begin()), std::move_iterator(members.end()));
}

Json template_message(const Message& message, const Markers& markers) {
  // The model's own turns keep their tags: templates look for `</think>` there.
  const bool keep_tags = message.role == Role::kAssistant;
  Json json = {{"role", role_name(message.role)},
               {"content", markers.escape(message.content, keep_tags)}};
  const auto add = [&](const char* key, const std::string& text) {
    if (!text.empty()) json[key] = markers.escape(text);
  };
  add("name", message.name);
  add("reasoning_content", message.reasoning);
  add("tool_call_id", message.tool_call_id);
  for (const ToolCall& call : message.tool_calls) {
    const Json function = {{"name", call.name}, {"arguments", call.arguments}};
    json["tool_calls"].push_back(
        escaped({{"id", call.id}, {"type", "function"}, {"function", function}}, markers));
  }
  return json;
}

std::string render(const Model& model, const Conversation& conversation, int64_t now) {
  if (!model.chat_template) {
    throw RequestError(Fault::kUnsupported, "messages",
                       "this model has no chat template; use /v1/completions or a chat model");
  }
  const Markers& markers = model.tokenizer.markers();
  Json variables = escaped(conversation.template_variables, markers);
  Json messages = Json::array();
  for (const Message& message : conversation.messages) {
    messages.push_back(template_message(message, markers));
  }
  variables["tools"] = conversation.tools.empty() ? Json() : escaped(conversation.tools, markers);
  variables["add_generation_prompt"] = true;
  variables["bos_token"] = model.tokenizer.start_spelling();
  variables["eos_token"] = model.tokenizer.end_spelling();
  variables["messages"] = std::move(messages);
  try {
    return model.chat_template->render(std::move(variables), now);
  } catch (const Error& error) {
    throw RequestError(Fault::kInvalid, "messages",
                       "the model's chat template refuses these messages: {}", error.what());
  }
}

}  // namespace

Tokens build_prompt(const Model& model, const Prompt& prompt, size_t context, int64_t now) {
  const auto* conversation = std::get_if<Conversation>(&prompt);
  const std::string field = conversation != nullptr ? "messages" : "prompt";
  // Counting goes on past the context, so that the error can say how much to cut.
  const size_t counted = 2 * context;
  const EncodeOptions options{
      .add_start = true, .escaped = conversation != nullptr, .max_tokens = counted};

  std::optional<Tokens> tokens;
  if (conversation != nullptr) {
    tokens = model.tokenizer.encode(render(model, *conversation, now), options);
  } else if (const auto* text = std::get_if<std::string>(&prompt)) {
    tokens = model.tokenizer.encode(*text, options);
  } else {
    tokens = std::get<Tokens>(prompt);
    for (const Token token : *tokens) check_token(model, token, field);
  }

  if (!tokens || tokens->size() >= context) {
    throw RequestError(Fault::kContextExceeded, field,
                       "This model's maximum context length is {} tokens. However, your {} "
                       "resulted in {}{} tokens, "
                       "which leaves no room for a reply. Please reduce the length of the {}.",
                       context, field, tokens ? "" : "more than ",
                       tokens ? tokens->size() : counted, field);
  }
  if (tokens->empty()) throw RequestError(Fault::kInvalid, field, "'{}' makes no tokens", field);
  return std::move(*tokens);
}

void check_token(const Model& model, Token token, const std::string& field) {
  if (token >= 0 && std::cmp_less(token, model.tokenizer.size())) return;
  throw RequestError(Fault::kInvalid, field, "'{}' has the token {}, and this model's are 0 to {}",
                     field, token, model.tokenizer.size() - 1);
}

}  // namespace reprise
