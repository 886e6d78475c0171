#include "protocol/api.h"

#include <algorithm>

#include "base/text.h"

namespace reprise {

std::optional<Api> api_of(std::string_view path) {
  constexpr std::array<std::pair<std::string_view, Api>, 7> kEnds{
      {{"/chat/completions", Api::kChat},
       {"/messages", Api::kMessages},
       {"/responses", Api::kResponses},
       {"/completions", Api::kCompletions},
       {":generateContent", Api::kGemini},
       {":streamGenerateContent", Api::kGemini},
       {"/cachedContents", Api::kGemini}}};
  path = path.substr(0, path.find('?'));
  for (const auto& [end, api] : kEnds) {
    if (path.ends_with(end)) return api;
  }
  return std::nullopt;
}

std::optional<Api> side_api_of(std::string_view path) {
  if (path.ends_with("/messages/count_tokens")) return Api::kMessages;
  if (path.ends_with("/responses/input_tokens") || path.ends_with("/responses/compact"))
    return Api::kResponses;
  return std::nullopt;
}

Api guess_api(const Json& body) {
  if (body.contains("contents")) return Api::kGemini;
  if (body.contains("input") || body.contains("instructions")) return Api::kResponses;
  if (body.contains("system")) return Api::kMessages;
  for (const Json& tool : member(body, "tools")) {
    if (tool.contains("input_schema")) return Api::kMessages;
    if (tool.contains("function")) return Api::kChat;
  }
  for (const Json& message : member(body, "messages")) {
    for (const char* role : {"system", "developer", "tool"}) {
      if (member(message, "role") == role) return Api::kChat;
    }
  }
  return model_of("", body).starts_with("claude") ? Api::kMessages : Api::kChat;
}

const char* list_key(Api api) {
  constexpr std::array kKeys = {"messages", "messages", "input", "contents", "prompt"};
  return kKeys[static_cast<size_t>(api)];
}

const char* system_key(Api api, const Json& body) {
  if (api == Api::kGemini)
    return body.contains("system_instruction") ? "system_instruction" : "systemInstruction";
  if (api == Api::kMessages) return "system";
  return api == Api::kResponses ? "instructions" : nullptr;
}

std::string record_id(std::string_view id) {
  return std::string(id.substr(id.find_first_of("-_") + 1));
}

std::string model_of(std::string_view path, const Json& body) {
  if (const Json& model = member(body, "model"); model.is_string())
    return excerpt(model.get_ref<const std::string&>());
  path = path.substr(0, path.find('?'));
  path.remove_prefix(path.rfind('/') + 1);
  return path.find(':') == std::string_view::npos ? "" : excerpt(path.substr(0, path.find(':')));
}

std::string client_name(std::string user_agent) {
  constexpr size_t kLongest = 60;
  user_agent.resize(std::min({user_agent.size(), user_agent.find(" ("), kLongest}));
  std::ranges::replace_if(user_agent, [](char c) { return c < ' ' || c > '~'; }, '?');
  return user_agent;
}

Json text_part(Api api, std::string_view text) {
  if (api == Api::kGemini) return {{"text", text}};
  return {{"type", api == Api::kResponses ? "input_text" : "text"}, {"text", text}};
}

bool is_tool_result(const Json& block) {
  return member(block, "type") == "tool_result";
}

bool is_billing_header(std::string_view text) {
  return text.starts_with("x-anthropic-billing-header:");
}

std::optional<int64_t> marker_seconds(const Json& ttl) {
  for (const auto& [name, seconds] : kMarkerLifetimes) {
    if (string_in(ttl) == name) return seconds;
  }
  return std::nullopt;
}

}  // namespace reprise
