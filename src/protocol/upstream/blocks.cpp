#include "protocol/upstream/blocks.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/text.h"

namespace reprise {
namespace {

constexpr const char* kControl = "cache_control";
constexpr const char* kBreakpoint = "prompt_cache_breakpoint";

int64_t seconds_of(const Json& ttl, int64_t usual) {
  return marker_seconds(ttl).value_or(usual);
}

bool is_deferred(const Json& tool) {
  return member(tool, "defer_loading") == true;
}

struct BlockPlace {
  Role role;
  bool is_tool = false;
  /// The block is a message's content or a part of that, in a message that may have markers.
  bool is_part = false;
};

// Only the types that the providers' SDKs give a marker's field. Any other would be refused.
bool takes_marker(Api api, const Json& block, BlockPlace place) {
  static const std::set<std::string, std::less<>> anthropic_types{
      "advisor_tool_result",
      "bash_code_execution_tool_result",
      "code_execution_tool_result",
      "compaction",
      "container_upload",
      "document",
      "image",
      "mcp_tool_result",
      "mcp_tool_use",
      "search_result",
      "server_tool_use",
      "text_editor_code_execution_tool_result",
      "tool_addition",
      "tool_removal",
      "tool_result",
      "tool_search_tool_result",
      "tool_use",
      "web_fetch_tool_result",
      "web_search_tool_result"};
  if (place.is_tool) return api == Api::kMessages && block.is_object();
  if (!place.is_part || (api != Api::kMessages && place.role == Role::kAssistant)) return false;
  const Json& type = member(block, "type");
  if (block.is_string() || type == "text" || type == "input_text")
    return !trim(string_in(block.is_string() ? block : member(block, "text"))).empty();
  return api == Api::kMessages && anthropic_types.contains(string_in(type));
}

// Calls `visit` with each block and its place. `Body` is a Json, constant or not.
template <class Body, class Visit>
class BlockWalker {
 public:
  BlockWalker(Api api, Body& body, Visit visit) : api_(api), visit_(std::move(visit)) {
    if (member(body, "tools").is_array()) {
      for (Body& tool : body.at("tools")) {
        if (!is_deferred(tool)) visit_(tool, BlockPlace{Role::kSystem, true});
      }
    }
    if (const char* key = system_key(api, body); key != nullptr && !member(body, key).is_null())
      parts(body.at(key), {Role::kSystem, false, api == Api::kMessages});
    if (!body.contains(list_key(api))) return;
    Body& list = body.at(list_key(api));
    if (!list.is_array() || api == Api::kCompletions) {
      visit_(list, BlockPlace{Role::kUser});
      return;
    }
    for (Body& one : list) item(one);
  }

 private:
  Role role_of(const Json& item) {
    const Json& role = member(item, "role");
    if (is_opening_ && (role == "system" || role == "developer")) return Role::kSystem;
    is_opening_ = false;
    const bool is_reply = role.is_null() ? api_ == Api::kResponses && !item.contains("output")
                                         : role == "assistant" || role == "model";
    return is_reply ? Role::kAssistant : Role::kUser;
  }

  void item(Body& one) {
    const Role role = role_of(one);
    if (member(one, "type") == "reasoning") return visit_(one, BlockPlace{role});
    const Json& clear_at = member(one, "clear_at");
    const bool may_be_marked = takes_parts(one) && (clear_at.is_null() || clear_at == "never");
    bool has_parts = false;
    for (const char* key : {"content", "output", "parts", "tool_calls"}) {
      if (member(one, key).is_null()) continue;
      has_parts = true;
      parts(one.at(key), {role, false, may_be_marked});
    }
    if (!has_parts) visit_(one, BlockPlace{role});
  }

  void parts(Body& content, BlockPlace place) {
    if (!content.is_array()) return visit_(content, place);
    for (Body& part : content) visit_(part, place);
  }

  Api api_;
  Visit visit_;
  bool is_opening_ = true;
};

class ShapeBuilder {
 public:
  ShapeBuilder(Api api, std::string_view model, const Json& body) : api_(api), body_(body) {
    at_.key = quick_hash(bytes_of(model));
    mix_in({"cache_salt", "prompt_cache_key", "cachedContent", "cached_content"});
    if (api != Api::kMessages)
      mix_in({"reasoning", "reasoning_effort", "text", "response_format", "parallel_tool_calls"});
    shape.root = at_.key;
    const Json& options = member(body, "prompt_cache_options");
    shape.is_explicit = member(options, "mode") == "explicit";
    shape.seconds =
        seconds_of(member(options, "ttl"), seconds_of(member(body, "prompt_cache_retention"), 0));
    BlockWalker(api, body, [this](const Json& block, BlockPlace place) { add(block, place); });
    if (member(body, kControl).is_null()) return;
    marked_ = 0;
    note_marker(kControl, body.at(kControl));
    const auto last = std::find_if(shape.blocks.rbegin(), shape.blocks.rend(),
                                   [](const PromptShape::Block& block) { return block.can_mark; });
    if (last != shape.blocks.rend()) last->marked_seconds = marked_;
  }

  PromptShape shape;

 private:
  void mix_in(std::initializer_list<const char*> settings) {
    for (const char* key : settings)
      at_.key = quick_hash(bytes_of(dump_json(member(body_, key))), at_.key);
  }

  void add(const Json& block, BlockPlace place) {
    constexpr size_t kFramingBytes = 16;
    const Json& type = member(block, "type");
    const Json& text = block.is_string() ? block : member(block, "text");
    const std::string_view words = string_in(text);
    if (place.role != Role::kSystem && !std::exchange(in_dialogue_, true) && api_ == Api::kMessages)
      mix_in({"tool_choice", "thinking", "output_config"});
    marked_ = 0;
    hash_ = static_cast<uint64_t>(place.role);
    at_.bytes += kFramingBytes;
    if (!text.is_string()) {
      add_value(block, api_ == Api::kResponses);
    } else {
      for (const char* key : {kControl, kBreakpoint}) note_marker(key, member(block, key));
      if (!is_billing_header(words)) add_text(words);
    }
    at_.key = quick_hash(std::as_bytes(std::span(&hash_, 1)), at_.key);
    shape.points.push_back(at_);

    const bool joins = type == last_type_ && (type == "tool_use" || type == "tool_result");
    last_type_ = type;
    position_ += joins ? 0 : 1;
    const bool can_mark = takes_marker(api_, block, place);
    shape.blocks.push_back({at_, hash_, position_, place.role, place.is_tool, can_mark, marked_});
  }

  void add_value(const Json& value, bool skips_id = false) {
    if (value.is_string()) return add_text(value.get_ref<const std::string&>());
    if (value.is_primitive()) return add_text(dump_json(value));
    for (const auto& [key, inner] : value.items()) {
      if ((key == kControl || key == kBreakpoint) && member(inner, "description").is_null()) {
        note_marker(key, inner);
      } else if (!skips_id || key != "id") {
        add_text(key);
        add_value(inner);
      }
    }
  }

  // Encoded data, such as an image, takes far fewer tokens than its size says.
  void add_text(std::string_view text) {
    constexpr size_t kStepBytes = 256;
    constexpr size_t kDataBytes = 6000;
    constexpr size_t kQuoteBytes = 2;
    const bool is_data = text.size() > kDataBytes && text.find_first_of(" \n") == std::string::npos;
    at_.bytes += kQuoteBytes;
    for (; !is_data && text.size() > kStepBytes; text.remove_prefix(kStepBytes)) {
      hash_ = quick_hash(bytes_of(text.substr(0, kStepBytes)), hash_);
      at_.bytes += kStepBytes;
      shape.points.push_back({hash_ ^ at_.key, at_.bytes});
    }
    hash_ = quick_hash(bytes_of(text), hash_);
    at_.bytes += std::min(text.size(), kDataBytes);
  }

  void note_marker(std::string_view key, const Json& marker) {
    if (!marker.is_object()) return;
    ++shape.markers;
    const int64_t usual = key == kControl ? kFiveMinutes : std::max(shape.seconds, kHalfAnHour);
    marked_ = std::max(marked_, seconds_of(member(marker, "ttl"), usual));
  }

  Api api_;
  const Json& body_;
  PromptShape::Point at_;
  bool in_dialogue_ = false;
  size_t position_ = 0;
  Json last_type_;
  // Of the block that is being read.
  uint64_t hash_ = 0;
  int64_t marked_ = 0;
};

}  // namespace

bool continues_thread(const Json& body) {
  return member(body, "thread", "type") == "continue";
}

bool takes_parts(const Json& item) {
  const Json& type = member(item, "type");
  return item.contains("role")
             ? item.at("role") != "function"
             : type == "function_call_output" || type == "custom_tool_call_output";
}

PromptShape shape_of(Api api, std::string_view model, const Json& body) {
  return std::move(ShapeBuilder(api, model, body).shape);
}

void add_markers(Api api, bool is_anthropic, std::span<const PlannedMarker> markers, Json& body) {
  size_t index = 0;
  BlockWalker(api, body, [&](Json& block, BlockPlace /*place*/) {
    const auto planned = std::ranges::find(markers, index++, &PlannedMarker::block);
    if (planned == markers.end()) return;
    if (block.is_string())
      block = Json::array({text_part(api, block.get_ref<const std::string&>())});
    Json marker = is_anthropic ? Json{{"type", "ephemeral"}} : Json{{"mode", "explicit"}};
    for (const auto& [name, seconds] : kMarkerLifetimes) {
      if (seconds == planned->seconds && seconds != kFiveMinutes) marker["ttl"] = name;
    }
    (block.is_array() ? block.front() : block)[is_anthropic ? kControl : kBreakpoint] = marker;
  });
}

void sort_listed_tools(Json& body) {
  if (!member(body, "tools").is_array()) return;
  const auto name_of = [](const Json& tool) -> const Json& {
    const Json& type = member(tool, "type");
    const Json& nested = member(tool, string_in(type));
    const Json& name = member(nested.is_object() ? nested : tool, "name");
    return name.is_null() ? type : name;
  };
  std::vector<std::pair<Json*, Json>> places;  // With their markers.
  std::vector<Json> tools;
  for (Json& tool : body["tools"]) {
    if (!tool.is_object() || is_deferred(tool)) continue;
    places.emplace_back(&tool, member(tool, kControl));
    tool.erase(kControl);
    tools.push_back(std::move(tool));
  }
  for (size_t begin = 0, end = 1; begin < tools.size(); ++end) {
    if (end < tools.size() && places[end - 1].second.is_null()) continue;
    std::ranges::stable_sort(std::span(tools).subspan(begin, end - begin), std::less(), name_of);
    begin = end;
  }
  for (size_t i = 0; i < tools.size(); ++i) {
    auto& [place, marker] = places[i];
    *place = std::move(tools[i]);
    if (!marker.is_null()) (*place)[kControl] = std::move(marker);
  }
}

}  // namespace reprise
