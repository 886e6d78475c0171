#include "protocol/upstream/deferred_tools.h"

#include "protocol/conversation_builder.h"
#include "protocol/upstream/rewrite.h"

namespace reprise {
namespace {

constexpr const char* kProxyTool = "call_found_tool";

std::string function_text(const Json& holder, const char* key) {
  return string_in(member(holder, "function", key));
}

}  // namespace

void list_deferred_tools(Json& body) {
  if (!member(body, "tools").is_array()) return;
  for (Json& tool : body["tools"]) {
    tool.erase("defer_loading");
    if (member(tool, "function").is_object()) tool["function"].erase("defer_loading");
  }
}

DeferredToolProxy::DeferredToolProxy(std::span<const Tool> tools) {
  for (const Tool& tool : tools) {
    if (!tool.is_up_front() && !tool.custom) deferred_.insert(tool.name);
  }
}

void DeferredToolProxy::wrap(Json& body) const {
  if (deferred_.empty()) return;
  const auto is_deferred = [&](const Json& holder) {
    return deferred_.contains(function_text(holder, "name"));
  };
  std::erase_if(body["tools"].get_ref<Json::array_t&>(), is_deferred);
  list_deferred_tools(body);
  const Json parameters = {
      {"type", "object"},
      {"properties", {{"name", {{"type", "string"}}}, {"arguments", {{"type", "object"}}}}},
      {"required", Json::array({"name", "arguments"})}};
  add_listed_tool(
      Api::kChat,
      {kProxyTool, "Call a tool whose definition was given in the conversation.", parameters},
      body);
  if (is_deferred(member(body, "tool_choice")))
    body["tool_choice"]["function"]["name"] = kProxyTool;
  for (Json& message : body["messages"]) {
    if (!member(message, "tool_calls").is_array()) continue;
    for (Json& call : message["tool_calls"]) {
      if (!is_deferred(call)) continue;
      const Json inner = {{"name", function_text(call, "name")},
                          {"arguments", parse_arguments(function_text(call, "arguments"))}};
      call["function"] = {{"name", kProxyTool}, {"arguments", dump_json(inner)}};
    }
  }
}

void DeferredToolProxy::unwrap(Json& call) const {
  if (deferred_.empty() || function_text(call, "name") != kProxyTool) return;
  const Json inner = parse_arguments(function_text(call, "arguments"));
  if (!member(inner, "name").is_string()) return;
  const Json arguments = member_or(inner, "arguments", Json::object());
  call["function"] = {
      {"name", inner.at("name")},
      {"arguments", arguments.is_string() ? arguments : Json(dump_json(arguments))}};
}

}  // namespace reprise
