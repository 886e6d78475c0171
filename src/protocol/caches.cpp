#include "protocol/caches.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <map>
#include <ranges>
#include <utility>

#include "base/text.h"
#include "protocol/field_rules.h"
#include "protocol/openai_parts.h"
#include "protocol/openai_request.h"

namespace reprise::caches {

Json content_of(const Json& body) {
  if (const Field field = Field(body)["reprise"])
    field.refuse("cannot be part of a handle; put it on one of its messages");
  check_fields("handle", body);
  Json content = Json::object();
  for (const char* key : {"system", "messages", "tools", "chat_template_kwargs", "cache_salt"}) {
    if (!member(body, key).is_null()) content[key] = member(body, key);
  }
  return content;
}

Opening read_opening(const Json& content, const ImagePolicy& images, std::string path) {
  const Field body(content, std::move(path));
  ConversationBuilder builder(images);
  if (const Field system = body["system"]) {
    builder.add_message(Role::kSystem, system);
    openai::read_content(system, body, builder);
  }
  Opening opening{openai::read_conversation(body, builder), body["cache_salt"].text_or_empty()};
  const std::vector<Message>& messages = opening.conversation.messages;
  if (messages.empty() && opening.conversation.tools.empty())
    body["messages"].refuse("or 'system' or 'tools' must give something to cache");
  return opening;
}

std::string read_name(const Field& body) {
  constexpr size_t kMaxNameBytes = 256;
  return body["name"] ? body["name"].text(kMaxNameBytes) : "";
}

int64_t read_lifetime(const Field& ttl) {
  constexpr double kDay = 86400;
  constexpr double kLongest = 30 * kDay;
  double seconds = 0;
  if (is_number(ttl.json())) {
    seconds = ttl.json().get<double>();
  } else if (ttl.json().is_string()) {
    static const std::map<std::string_view, double> units{
        {"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", kDay}};
    const std::string text = lowercase(trim(ttl.text()));
    const char* end = std::from_chars(text.data(), text.data() + text.size(), seconds).ptr;
    const auto unit = units.find(trim({end, text.data() + text.size()}));
    seconds *= unit != units.end() ? unit->second : 0;
  }
  if (std::isnan(seconds) || seconds < 1 || seconds > kLongest)
    ttl.refuse(R"(must be from a second to 30 days, in seconds or like "90s", "5m", "1h" or "7d")");
  return std::llround(seconds);
}

std::optional<std::string> read_handle_id(const Field& body) {
  const Field id = body["reprise"]["cache"];
  return id ? std::optional(id.text()) : std::nullopt;
}

void prepend(Opening opening, Conversation& rest, std::string& cache_salt) {
  Conversation& start = opening.conversation;
  // Templates put tools first, so other ones would leave nothing of the handle to reuse.
  const auto unordered = [](const Tool& tool) { return nlohmann::json(tool_definition(tool)); };
  auto up_front = std::views::filter(&Tool::is_up_front);
  if (std::ranges::any_of(rest.tools, &Tool::is_up_front) &&
      !std::ranges::equal(rest.tools | up_front, start.tools | up_front, {}, unordered,
                          unordered)) {
    throw RequestError(Fault::kInvalid, "tools",
                       "'tools' are not the handle's; leave them out, or make a handle with them");
  }
  if (!cache_salt.empty() && cache_salt != opening.cache_salt)
    throw RequestError(Fault::kInvalid, "cache_salt", "'cache_salt' is not the handle's");
  cache_salt = std::move(opening.cache_salt);
  for (Tool& tool : rest.tools) {
    if (find_tool(start.tools, tool.name) == nullptr) start.tools.push_back(std::move(tool));
  }
  sort_tools(start.tools);
  start.handle_messages = start.messages.size();
  start.extras = std::move(rest.extras);
  std::ranges::move(rest.messages, std::back_inserter(start.messages));
  if (start.messages.empty())
    throw RequestError(Fault::kInvalid, "messages", "'messages' must have at least one message");
  start.template_variables.update(rest.template_variables);
  start.effort = rest.effort;
  start.effort_path = rest.effort_path;
  start.continues = rest.continues;
  std::ranges::move(rest.left_out, std::back_inserter(start.left_out));
  rest = std::move(start);
}

}  // namespace reprise::caches
