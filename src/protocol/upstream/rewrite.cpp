#include "protocol/upstream/rewrite.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "protocol/upstream/blocks.h"

namespace reprise {
namespace {

// The pointer for a path such as "messages[2].content".
Json::json_pointer pointer_to(std::string path) {
  std::erase(path, ']');
  std::ranges::replace_if(path, [](char c) { return c == '[' || c == '.'; }, '/');
  return Json::json_pointer('/' + path);
}

size_t item_index(const Message& message) {
  return std::stoul(message.path.substr(message.path.find('[') + 1));
}

// The provider takes results and the billing header only at the start of a content.
bool must_lead(const Json& part) {
  return is_tool_result(part) || is_billing_header(string_in(member(part, "text")));
}

void make_list(Api api, Json& content) {
  if (content.is_array()) return;
  const std::string text = string_in(content);
  content = trim(text).empty() ? Json::array() : Json::array({text_part(api, text)});
}

void append_values(Api api, Json& content, std::string_view values) {
  make_list(api, content);
  // Parts are read as lines, so this keeps the blank line before it.
  content.push_back(text_part(api, values.substr(values.starts_with('\n') ? 1 : 0)));
}

class ListWriter {
 public:
  ListWriter(Api api, Json& body, const std::map<size_t, Rewriter::Span>& spans, bool adds_blocks)
      : api_(api),
        adds_blocks_(adds_blocks || api == Api::kGemini),
        body_(body),
        spans_(spans),
        given_(std::exchange(body[list_key(api)], Json::array())) {
    copy({0, spans.empty() ? given_.size() : spans.begin()->second.begin});
  }

  void add(const Message& message, size_t volatile_suffix) {
    std::string_view text = message.content;
    const std::string_view values = text.substr(text.size() - volatile_suffix);
    text.remove_suffix(volatile_suffix);
    Json* content = nullptr;
    if (message.is_settled || message.path == "reprise") {
      content = &add_own(message, text);
    } else {
      content = &add_given(message);
      add_text(*content, text.substr(message.content.size() - message.added_after), false);
      add_text(*content, text.substr(0, message.added_before), true);
    }
    if (volatile_suffix == 0) return;
    if (content == &member(body_, "instructions")) return add_text(*content, values, false);
    append_values(api_, *content, values);
  }

  void finish() { body_[list_key(api_)] = std::move(items_); }

 private:
  void copy(Rewriter::Span span) {
    for (size_t at = span.begin; at < span.end; ++at) items_.push_back(std::move(given_[at]));
  }

  // These two return the content that further text goes into. In Messages, what follows a result
  // goes after its block, and so after that block's marker.
  Json& add_given(const Message& message) {
    if (!message.is_item()) return system();
    const size_t index = item_index(message);
    if (std::exchange(last_index_, index) != index) {
      const Rewriter::Span span = spans_.at(index);
      const bool follows_results = std::exchange(has_open_results_, false);
      item_ = items_.size() + index - span.begin;
      copy(span);
      if (api_ == Api::kMessages) mend_results(message.role, follows_results);
    }
    if (message.added_before + message.added_after == 0) return unused_;
    if (Json& item = items_[item_]; takes_parts(item) || api_ == Api::kGemini)
      return content_of(item);
    // Any other kind of item has no place for text.
    return content_of(items_.emplace_back(plain_item(Role::kUser, "")));
  }

  Json& add_own(const Message& message, std::string_view text) {
    last_index_.reset();
    const bool follows_results = std::exchange(has_open_results_, false);
    if (message.role == Role::kSystem && api_ != Api::kChat) {
      add_text(system(), text, true);
      return system();
    }
    if (!message.native.is_null()) {
      items_.insert(items_.end(), message.native.begin(), message.native.end());
      return unused_;
    }
    const std::string& id = message.tool_call_id;
    if (message.role != Role::kTool) {
      items_.push_back(plain_item(message.role, text));
    } else if (api_ == Api::kChat) {
      items_.push_back({{"role", "tool"}, {"tool_call_id", id}, {"content", text}});
    } else if (api_ == Api::kResponses) {
      items_.push_back({{"type", "function_call_output"}, {"call_id", id}, {"output", text}});
    } else {
      if (!follows_results) items_.push_back({{"role", "user"}, {"content", Json::array()}});
      items_.back()["content"].push_back(
          {{"type", "tool_result"}, {"tool_use_id", id}, {"content", text}});
      has_open_results_ = true;
    }
    return content_of(items_.back());
  }

  // A reply's results are one message, and go when the reply does.
  void mend_results(Role role, bool follows_results) {
    Json& content = items_[item_]["content"];
    if (!content.is_array()) return;
    auto& blocks = content.get_ref<Json::array_t&>();
    if (role == Role::kUser) std::erase_if(blocks, is_tool_result);
    if (role != Role::kTool || !follows_results) return;
    const Json& ours = items_[item_ - 1]["content"];
    blocks.insert(blocks.begin(), ours.begin(), ours.end());
    items_.erase(items_.begin() + static_cast<ptrdiff_t>(--item_));
  }

  Json& system() {
    Json& field = body_[system_key(api_, body_)];
    return api_ == Api::kGemini ? field["parts"] : field;
  }

  Json& content_of(Json& item) const {
    if (api_ == Api::kGemini) return item["parts"];
    return item[item.contains("output") ? "output" : "content"];
  }

  Json plain_item(Role role, std::string_view text) const {
    Json item = {{"role", role_name(role)}};
    if (api_ != Api::kGemini) item["content"] = "";
    add_text(content_of(item), text, false);
    return item;
  }

  void add_text(Json& content, std::string_view text, bool first) const {
    if (text.empty()) return;
    if (adds_blocks_) make_list(api_, content);
    if (!content.is_array()) {
      const std::string given = string_in(content);
      content = first ? std::string(text) + given : given + std::string(text);
      return;
    }
    content.insert(
        first ? std::find_if_not(content.begin(), content.end(), must_lead) : content.end(),
        text_part(api_, trim(text)));
  }

  Api api_;
  bool adds_blocks_;
  Json& body_;
  const std::map<size_t, Rewriter::Span>& spans_;
  Json given_;
  Json::array_t items_;
  std::optional<size_t> last_index_;  // In `given_`, of the last message.
  size_t item_ = 0;                   // Where that is now.
  bool has_open_results_ = false;     // The last item is our results, in Messages.
  Json unused_;
};

}  // namespace

bool has_own_fields(Api api, const Json& body) {
  return body.contains("reprise") ||
         std::ranges::any_of(member(body, list_key(api)),
                             [](const Json& item) { return item.contains("reprise"); });
}

Rewriter::Rewriter(Api api, Json body, const Conversation& given)
    : api_(api), body_(std::move(body)) {
  body_.erase("reprise");
  Json& items = body_[list_key(api)];
  for (Json& item : items) item.erase("reprise");
  Span* last = nullptr;
  for (const Message& message : given.messages) {
    if (!message.is_item() || spans_.contains(item_index(message))) continue;
    // Reasoning that we cannot read is in no message, and belongs to the reply after it.
    size_t begin = item_index(message);
    while (message.role == Role::kAssistant && begin > 0 &&
           member(items[begin - 1], "type") == "reasoning")
      --begin;
    if (last != nullptr) last->end = begin;
    last = &(spans_[item_index(message)] = {begin, items.size()});
  }
}

void Rewriter::remove_text(const std::string& path, size_t offset, std::string_view text) {
  const Json::json_pointer pointer = pointer_to(path);
  if (!body_.contains(pointer) || !body_.at(pointer).is_string()) return;
  auto& string = body_.at(pointer).get_ref<std::string&>();
  // The last line of a part has no line break there.
  if (string.find(text, offset) == std::string::npos) text = trim(text);
  if (const size_t at = string.find(text, offset); at != std::string::npos)
    string.erase(at, text.size());
  if (pointer.back() != "text" || !trim(string).empty()) return;
  const Json::json_pointer part = pointer.parent_pointer();
  body_.at(part.parent_pointer()).erase(std::stoul(part.back()));
}

Json Rewriter::write(const Conversation& laid_out) const {
  Json body = body_;
  ListWriter writer(api_, body, spans_, adds_blocks_);
  const size_t last_whole = laid_out.messages.size() - (laid_out.continues ? 2 : 1);
  for (size_t at = 0; at < laid_out.messages.size(); ++at)
    writer.add(laid_out.messages[at], at == last_whole ? laid_out.volatile_suffix : 0);
  writer.finish();
  return body;
}

std::vector<std::string> Rewriter::layout_digests(const Conversation& laid_out,
                                                  std::string seed) const {
  std::vector<std::string> digests;
  std::string digest = std::move(seed);
  size_t next_index = spans_.empty() ? 0 : spans_.begin()->first;
  bool in_reply = false;
  for (const Message& message : laid_out.messages) {
    if (message.native.is_array() && message.native.empty()) continue;
    if (message.is_item()) {
      const size_t index = item_index(message);
      if (index > next_index) digest = sha256_hex(fmt::format("{} skip to {}", digest, index));
      next_index = spans_.at(index).end;
    }
    const bool is_reply = message.role == Role::kAssistant;
    if (!std::exchange(in_reply, is_reply) && is_reply) digests.push_back(digest);
    if (message.is_settled || message.added_before + message.added_after > 0) {
      digest = sha256_hex(fmt::format("{} {} {} {}", digest, role_name(message.role),
                                      message.tool_call_id, message.content));
    }
  }
  digests.push_back(std::move(digest));
  return digests;
}

void append_text_block(Json& content, std::string_view values) {
  append_values(Api::kMessages, content, values);
}

void add_listed_tool(Api api, const Tool& tool, Json& body) {
  Json listed = tool_definition(tool);
  if (api == Api::kMessages) {
    listed = {{"name", tool.name},
              {"description", tool.description.value_or("")},
              {"input_schema", tool.parameters}};
  } else if (api == Api::kResponses) {
    listed = Json(listed.at("function"));
    listed.update({{"type", "function"}, {"strict", false}});
  }
  body["tools"].push_back(std::move(listed));
}

}  // namespace reprise
