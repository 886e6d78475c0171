#include "protocol/question.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/text.h"
#include "protocol/field.h"

namespace reprise {
namespace {

const char* obstacle_in(Api api, const Json& body) {
  const Json& own = member(body, "reprise");
  const Json& gemini =
      member(body, body.contains("generation_config") ? "generation_config" : "generationConfig");
  if (member_or<Json>(own, "semantic", true) != true || member(own, "reuse") == "exact")
    return "declined";
  if (api == Api::kCompletions) return "prompt";
  if (has_any(body, {"tools", "functions", "mcp_servers", "web_search_options"})) return "tools";
  // A handle may hold turns too.
  if (has_any(own, {"cache"}) || has_any(body, {"previous_response_id", "conversation", "prompt",
                                                "cachedContent", "cached_content"}))
    return "turns";
  const auto has_several = [](const Json& count) { return !count.is_null() && count != 1; };
  if (has_several(member(body, "n")) || has_several(member(gemini, "candidateCount")) ||
      has_several(member(gemini, "candidate_count")) ||
      has_any(body, {"logprobs", "top_logprobs", "background", "audio"}) ||
      has_any(gemini, {"responseLogprobs", "response_logprobs"}))
    return "settings";
  return nullptr;
}

// The last text of the only message that is not the system's.
Json* question_in(Json& list) {
  if (list.is_string()) return &list;
  if (!list.is_array() || list.empty()) return nullptr;
  const auto is_system = [](const Json& item) {
    return member(item, "role") == "system" || member(item, "role") == "developer";
  };
  Json& last = list.back();
  if (!std::all_of(list.begin(), list.end() - 1, is_system) || !last.is_object() ||
      member_or<Json>(last, "role", "user") != "user")
    return nullptr;
  Json& content = last[last.contains("parts") ? "parts" : "content"];
  if (content.is_string()) return &content;
  if (!content.is_array()) return nullptr;
  const auto part = std::find_if(content.rbegin(), content.rend(),
                                 [](const Json& one) { return member(one, "text").is_string(); });
  return part == content.rend() ? nullptr : &(*part)["text"];
}

}  // namespace

Question read_question(Api api, const Json& body) {
  if (const char* obstacle = obstacle_in(api, body)) return {obstacle};
  Json list = member(body, list_key(api));
  Json* text = question_in(list);
  if (text == nullptr || trim(text->get_ref<const std::string&>()).empty()) return {"turns"};
  Question question{.text = std::exchange(*text, nullptr)};

  // Clients differ in the order of these keys, which means nothing.
  std::map<std::string, Json> rest{{list_key(api), std::move(list)}};
  for (const auto& [key, value] : body.items()) {
    if (key != "stream" && key != "stream_options" && key != "store" && !value.is_null())
      rest.try_emplace(key, value);
  }
  if (Json& own = rest["reprise"]; own.is_object()) own.erase("semantic");
  if (rest["reprise"].empty()) rest.erase("reprise");
  question.context = dump_json(rest);
  return question;
}

}  // namespace reprise
