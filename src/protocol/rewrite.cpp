#include "protocol/rewrite.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/text.h"

namespace reprise {
namespace {

// From "messages[2].content".
Json::json_pointer pointer_to(std::string path) {
  std::erase(path, ']');
  std::ranges::replace_if(path, [](char c) { return c == '[' || c == '.'; }, '/');
  return Json::json_pointer('/' + path);
}

class Rewriter {
 public:
  Rewriter(Api api, Json& body)
      : api_(api), body_(body), list_(api == Api::kResponses ? "input" : "messages") {}

  // The last first, so that each path still holds when its turn comes.
  void add(const Conversation& laid_out) {
    size_t next = body_[list_].size();
    for (const Message& message : std::views::reverse(laid_out.messages)) {
      if (message.path == "reprise") {
        insert(message, next);
        continue;
      }
      if (message.is_item()) next = std::stoul(message.path.substr(message.path.find('[') + 1));
      const std::string_view text = message.content;
      if (message.added_before + message.added_after == 0) continue;
      Json& content = content_of(message, next);
      add_text(content, text.substr(text.size() - message.added_after), false);
      add_text(content, text.substr(0, message.added_before), true);
    }
  }

  void tidy() {
    body_.erase("reprise");
    for (Json& item : body_[list_]) item.erase("reprise");
    if (!member(body_, "tools").is_array()) return;
    auto& tools = body_["tools"].get_ref<Json::array_t&>();
    const auto marked = std::ranges::find_if(
        tools, [](const Json& tool) { return tool.contains("cache_control"); });
    const bool marks_all = marked != tools.end() && marked + 1 == tools.end();
    const Json marker = marks_all ? marked->at("cache_control") : Json();
    if (marks_all) marked->erase("cache_control");
    std::ranges::stable_sort(tools, {}, [](const Json& tool) {
      const Json& nested = member(tool, member_or<std::string>(tool, "type", ""));
      return std::pair(member(tool, "defer_loading") != true,
                       member(nested.is_object() ? nested : tool, "name"));
    });
    if (marks_all) tools.back()["cache_control"] = marker;
    if (api_ != Api::kChat) return;
    for (Json& tool : tools) {
      tool.erase("defer_loading");
      if (member(tool, "function").is_object()) tool["function"].erase("defer_loading");
    }
  }

 private:
  void insert(const Message& message, size_t at) {
    if (message.role == Role::kSystem && api_ != Api::kChat) {
      add_text(body_[api_ == Api::kMessages ? "system" : "instructions"], message.content, true);
      return;
    }
    Json& items = body_[list_];
    items.insert(items.begin() + static_cast<ptrdiff_t>(message.role == Role::kSystem ? 0 : at),
                 Json{{"role", role_name(message.role)}, {"content", message.content}});
  }

  // In Messages, what follows a result goes after its block, and so after that block's marker.
  Json& content_of(const Message& message, size_t index) {
    if (!message.is_item()) return body_[message.path];
    Json& item = body_[list_][index];
    return item[item.contains("output") ? "output" : "content"];
  }

  void add_text(Json& content, std::string_view text, bool first) const {
    if (text.empty()) return;
    if (!content.is_array()) {
      const std::string given = content.is_string() ? content.get<std::string>() : "";
      content = first ? std::string(text) + given : given + std::string(text);
      return;
    }
    const auto is_result = [](const Json& part) { return member(part, "type") == "tool_result"; };
    content.insert(
        first ? std::find_if_not(content.begin(), content.end(), is_result) : content.end(),
        Json{{"type", api_ == Api::kResponses ? "input_text" : "text"}, {"text", trim(text)}});
  }

  Api api_;
  Json& body_;
  const char* list_;
};

}  // namespace

Api guess_api(const Json& body) {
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
  return dump_json(member(body, "model")).starts_with("\"claude") ? Api::kMessages : Api::kChat;
}

void remove_text(Json& body, const std::string& path, std::string_view text) {
  const Json::json_pointer pointer = pointer_to(path);
  if (!body.contains(pointer) || !body.at(pointer).is_string()) return;
  auto& string = body.at(pointer).get_ref<std::string&>();
  // The last line of a part has no line break there.
  if (string.find(text) == std::string::npos) text = trim(text);
  if (const size_t at = string.find(text); at != std::string::npos) string.erase(at, text.size());
  if (pointer.back() != "text" || !trim(string).empty()) return;
  const Json::json_pointer part = pointer.parent_pointer();
  body.at(part.parent_pointer()).erase(std::stoul(part.back()));
}

void write_layout(Api api, const Conversation& laid_out, Json& body) {
  Rewriter rewriter(api, body);
  rewriter.add(laid_out);
  rewriter.tidy();
}

}  // namespace reprise
