// A conversation in one neutral form, whichever API it came through.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "chat/extras.h"
#include "chat/image.h"

namespace reprise {

enum class Role : uint8_t { kSystem, kUser, kAssistant, kTool };

/// As chat templates spell it.
std::string_view role_name(Role role);

struct Tool {
  enum class Loading : uint8_t {
    kUpFront,
    /// It is outside the prompt until a search finds it.
    kDeferred,
    /// The request defines it in the middle of the conversation.
    kLate,
  };

  /// As the model sees it. In a namespace, that is "namespace.name".
  std::string name;
  std::optional<std::string> description;
  /// A JSON Schema, or null.
  Json parameters;
  /// Its calls must fit the schema.
  bool strict = false;
  /// The client wants free text, which the model gives as the one argument `kCustomInput`.
  bool custom = false;
  std::string space;
  /// Of the object with its fields in the request, and its number in the order given there.
  std::string path;
  size_t index = 0;
  Loading loading = Loading::kUpFront;
  /// It is the search tool of the Responses API, and the client runs it.
  bool searches = false;
  /// What a custom tool's text must fit, if anything: a Lark grammar, or a regular expression.
  std::string grammar;
  bool is_regex = false;

  bool is_up_front() const { return loading == Loading::kUpFront; }
  std::string bare_name() const { return name.substr(space.empty() ? 0 : space.size() + 1); }
};

constexpr const char* kCustomInput = "input";

/// Null if there is none.
const Tool* find_tool(std::span<const Tool> tools, std::string_view name);

/// By name. A late definition gives way to the request's own, and else to a later one.
void sort_tools(std::vector<Tool>& tools);

/// In the Chat API's shape, which is the one that templates expect.
Json tool_definition(const Tool& tool);

struct ToolCall {
  std::string id;
  std::string name;
  /// Parsed, with its keys in the client's order; or the client's string, if that is no JSON
  /// object.
  Json arguments;
  /// Of the arguments in the request.
  std::string path;

  /// The arguments as JSON text, or the input of a `custom` tool.
  std::string text(bool custom) const;
};

/// Asks that the prompt up to here be kept. It never changes the prompt.
struct CacheMarker {
  /// In the message's content.
  size_t offset = 0;
  int64_t seconds = 0;
};

constexpr size_t kMaxCacheMarkers = 8;

/// Where a part of a message's content stands in the request.
struct Source {
  /// In the content.
  size_t offset = 0;
  std::string path;
  /// Characters at the start of the request's string that the content leaves out.
  size_t skipped = 0;
};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::string name;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;
  /// In ascending order.
  std::vector<CacheMarker> markers;
  std::vector<Source> sources;
  std::string path;
  std::string reasoning_path;
  Extras extras;
  /// It stands for all earlier messages but the system prompt.
  bool is_summary = false;
  /// It comes from the server, with all that was loaded for it.
  bool is_settled = false;
  /// The bytes at either end of the content that were laid out there.
  size_t added_before = 0;
  size_t added_after = 0;
  /// Of a provider's reply that a gateway keeps: the items that a request has it as, with all their
  /// signatures. Otherwise null.
  Json native;
  /// In the order of their tags in the content.
  std::vector<std::shared_ptr<const Image>> images;

  /// It is in a list of the request's, unlike `system` and `instructions`.
  bool is_item() const { return path.ends_with(']'); }
};

struct Conversation {
  std::vector<Message> messages;
  /// Sorted by name.
  std::vector<Tool> tools;
  /// Further variables for the template, such as `enable_thinking`.
  Json template_variables = Json::object();
  /// How hard to think, such as "none" or "high". Empty leaves that to the template.
  std::string effort;
  std::string effort_path;
  /// The last message is the start of the reply.
  bool continues = false;
  Extras extras;
  /// How many of the first messages are a handle's, if it starts with one.
  std::optional<size_t> handle_messages;
  /// The bytes of volatile values that end the last whole message, and that the next request lacks.
  size_t volatile_suffix = 0;
  /// The paths of the images, sounds and files that the model cannot read, and gets a note for.
  std::vector<std::string> left_out;

  /// The first of those paths, for a header or a record.
  std::string brief_left_out() const;

  /// Removes those bytes, and returns them.
  std::string drop_volatile_suffix();
};

}  // namespace reprise
