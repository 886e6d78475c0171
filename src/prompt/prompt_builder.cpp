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

// What a template would drop in silence is written into the messages instead.
std::vector<Message> with_tools_as_text(const Conversation& conversation,
                                        const ChatTemplate& chat_template) {
  std::vector<Message> messages = conversation.messages;
  if (!conversation.tools.empty() && !chat_template.mentions("tools")) {
    if (messages.front().role != Role::kSystem)
      messages.insert(messages.begin(), {.role = Role::kSystem});
    std::string& system = messages.front().content;
    system += system.empty() ? "" : "\n\n";
    system += "You have these tools:\n";
    for (const Json& tool : conversation.tools)
      system += dump_json(member(tool, "function")) + "\n";
    system += R"(To call one, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>)";
  }
  if (chat_template.mentions("tool_calls")) return messages;
  for (Message& message : messages) {
    for (const ToolCall& call : std::exchange(message.tool_calls, {})) {
      message.content +=
          fmt::format("<tool_call>{}</tool_call>",
                      dump_json({{"name", call.name}, {"arguments", call.arguments}}));
    }
  }
  return messages;
}

std::string render(const Model& model, const Conversation& conversation, int64_t now) {
  if (!model.chat_template) {
    throw RequestError(
        Fault::kUnsupported, "messages",
        "this model has no chat template that works; use /v1/completions or a chat model");
  }
  const Markers& markers = model.tokenizer.markers();
  Json variables = escaped(conversation.template_variables, markers);
  Json messages = Json::array();
  for (const Message& message : with_tools_as_text(conversation, *model.chat_template)) {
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

// Clients look for these opening words, and then shorten the conversation.
[[noreturn]] void refuse_as_too_long(const std::string& field, size_t context,
                                     const std::string& size) {
  throw RequestError(
      Fault::kContextExceeded, field,
      "This model's maximum context length is {} tokens. However, your {} resulted in {}. Please "
      "reduce "
      "the length of the {}. On the server, --ctx-size and --cache-ram bound the context.",
      context, field, size, field);
}

}  // namespace

Tokens build_prompt(const Model& model, const Prompt& prompt, size_t context, int64_t now) {
  const auto* conversation = std::get_if<Conversation>(&prompt);
  const std::string field = conversation != nullptr ? "messages" : "prompt";
  const auto check_bytes = [&](size_t bytes) {
    if (bytes <= max_text_bytes(context)) return;
    refuse_as_too_long(field, context,
                       fmt::format("{} bytes of text, more than the {} that are read", bytes,
                                   max_text_bytes(context)));
  };
  const auto encode = [&](const std::string& text) {
    check_bytes(text.size());
    return model.tokenizer.encode(text, {.add_start = true, .escaped = conversation != nullptr});
  };

  Tokens tokens;
  if (conversation != nullptr) {
    // Templates leave out parts of the model's own turns, so only the others surely count.
    size_t bytes = 0;
    for (const Message& message : conversation->messages)
      bytes += message.role == Role::kAssistant ? 0 : message.content.size();
    check_bytes(bytes);
    tokens = encode(render(model, *conversation, now));
  } else if (const auto* text = std::get_if<std::string>(&prompt)) {
    tokens = encode(*text);
  } else {
    tokens = std::get<Tokens>(prompt);
    for (const Token token : tokens) check_token(model, token, field);
  }

  if (tokens.size() >= context) {
    refuse_as_too_long(field, context,
                       fmt::format("{} tokens, which leaves no room for a reply", tokens.size()));
  }
  if (tokens.empty()) throw RequestError(Fault::kInvalid, field, "'{}' makes no tokens", field);
  return tokens;
}

// Templates refuse some openings by themselves, and render others differently once more follows.
// So this is what two continuations have in common.
Tokens build_opening(const Model& model, const Conversation& opening, size_t context, int64_t now) {
  const auto shared_by = [&](std::initializer_list<Role> roles) {
    const auto continued = [&](const char* text) {
      Conversation conversation = opening;
      for (const Role role : roles) conversation.messages.push_back({role, text});
      return build_prompt(model, conversation, context, now);
    };
    Tokens tokens = continued("a");
    tokens.resize(common_prefix(tokens, continued("1")));
    return tokens;
  };
  try {
    return shared_by({Role::kUser});
  } catch (const RequestError& error) {
    if (error.fault() != Fault::kInvalid) throw;
    return shared_by({Role::kAssistant, Role::kUser});  // The template wants roles to alternate.
  }
}

std::vector<size_t> message_boundaries(const Model& model, TokenSpan prompt) {
  std::vector<size_t> boundaries;
  for (size_t position = 1; position < prompt.size(); ++position) {
    if (model.tokenizer.is_control(prompt[position])) boundaries.push_back(position);
  }
  return boundaries;
}

void check_token(const Model& model, Token token, const std::string& field) {
  if (token >= 0 && std::cmp_less(token, model.tokenizer.size())) return;
  throw RequestError(Fault::kInvalid, field, "'{}' has the token {}, and this model's are 0 to {}",
                     field, token, model.tokenizer.size() - 1);
}

}  // namespace reprise
