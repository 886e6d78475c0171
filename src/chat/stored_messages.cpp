#include "chat/stored_messages.h"

#include "base/error.h"

namespace reprise {
namespace {

constexpr std::string_view kPackedPrefix = "reprise-messages ";
constexpr std::string_view kPackedFormat = "1 ";

Json write_message(const Message& message) {
  Json json = {{"role", role_name(message.role)}, {"content", message.content}};
  const auto add = [&](const char* key, const auto& value) {
    if (!value.empty()) json[key] = value;
  };
  add("name", message.name);
  add("reasoning", message.reasoning);
  add("call_id", message.tool_call_id);
  for (const ToolCall& call : message.tool_calls)
    json["calls"].push_back({{"id", call.id}, {"name", call.name}, {"arguments", call.arguments}});
  for (const auto& image : message.images) json["images"].push_back(image->base64);
  const Extras& extras = message.extras;
  add("skills", extras.skills);
  add("tools", extras.tools);
  add("volatile", extras.values);
  for (const Document& document : extras.documents) {
    Json& source = json["sources"].emplace_back(Json{{"id", document.id}, {"text", document.text}});
    if (!document.title.empty()) source["title"] = document.title;
    if (!document.url.empty()) source["url"] = document.url;
  }
  if (extras.ranked) json["ranked"] = *extras.ranked;
  if (!message.native.is_null()) json["native"] = message.native;
  if (message.is_summary) json["summary"] = true;
  return json;
}

Role role_named(const std::string& name) {
  for (const Role role : {Role::kSystem, Role::kUser, Role::kAssistant, Role::kTool}) {
    if (name == role_name(role)) return role;
  }
  throw Error("a role is unknown");
}

Message read_stored_message(const Json& json, const std::string& path) {
  const auto text = [&](const char* key) { return member_or<std::string>(json, key, ""); };
  Message message{role_named(text("role")), text("content"), text("name"), text("reasoning")};
  message.tool_call_id = text("call_id");
  for (const Json& call : member(json, "calls"))
    message.tool_calls.push_back({call.at("id"), call.at("name"), call.at("arguments"), path});
  for (const Json& image : member(json, "images"))
    message.images.push_back(std::make_shared<Image>(image.get_ref<const std::string&>(), path));
  Extras& extras = message.extras;
  extras.skills = member_or(json, "skills", extras.skills);
  extras.tools = member_or(json, "tools", extras.tools);
  if (member(json, "volatile").is_object()) extras.values = json.at("volatile");
  for (const Json& document : member(json, "sources"))
    extras.documents.push_back({document.at("id"), document.at("text"), path,
                                string_in(member(document, "title")),
                                string_in(member(document, "url"))});
  if (json.contains("ranked")) extras.ranked = json.at("ranked").get<bool>();
  message.path = message.reasoning_path = extras.path = path;
  message.is_summary = member_or(json, "summary", false);
  if (member(json, "native").is_array()) message.native = json.at("native");
  message.is_settled = true;
  return message;
}

}  // namespace

Json write_messages(std::span<const Message> messages) {
  Json stored = Json::array();
  for (const Message& message : messages) stored.push_back(write_message(message));
  return stored;
}

std::vector<Message> read_messages(const Json& stored, const std::string& path) {
  std::vector<Message> messages;
  for (const Json& message : stored) messages.push_back(read_stored_message(message, path));
  return messages;
}

std::string pack_messages(std::span<const Message> messages) {
  return fmt::format("{}{}{}", kPackedPrefix, kPackedFormat, dump_json(write_messages(messages)));
}

std::optional<std::vector<Message>> unpack_messages(std::string_view text,
                                                    const std::string& path) {
  if (!text.starts_with(kPackedPrefix)) return std::nullopt;
  text.remove_prefix(kPackedPrefix.size());
  if (!text.starts_with(kPackedFormat)) throw Error("is from a later release of reprise");
  try {
    std::vector<Message> messages =
        read_messages(parse_json(text.substr(kPackedFormat.size())), path);
    if (!messages.empty()) return messages;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is thrown below.
  }
  throw Error("is damaged; send it back as it was returned");
}

}  // namespace reprise
