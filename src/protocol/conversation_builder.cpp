#include "protocol/conversation_builder.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "chat/stored_messages.h"
#include "protocol/api.h"
#include "protocol/layout_field.h"

namespace reprise {
namespace {

bool is_dialogue(const Message& message) {
  return message.role != Role::kSystem;
}

}  // namespace

Message& ConversationBuilder::add_message(Role role, const Field& field) {
  drop_unused();
  parts_ = 0;
  Message& message = conversation_.messages.emplace_back(role);
  message.path = field.path();
  if (pending_seconds_ > 0) message.markers.push_back({0, std::exchange(pending_seconds_, 0)});
  return message;
}

Message& ConversationBuilder::assistant(const Field& field) {
  std::vector<Message>& messages = conversation_.messages;
  return !messages.empty() && messages.back().role == Role::kAssistant &&
                 !messages.back().is_settled
             ? messages.back()
             : add_message(Role::kAssistant, field);
}

void ConversationBuilder::add_text(std::string_view text, const Field& field) {
  const size_t size = text.size();
  Message& message = conversation_.messages.back();
  if (conversation_.messages.size() == 1 && message.role == Role::kSystem && parts_ == 0 &&
      is_billing_header(text)) {
    text = trim_start(text.substr(std::min(text.find('\n'), text.size())));
    if (text.empty()) return;
  }
  if (parts_++ > 0) message.content += '\n';
  message.sources.push_back({message.content.size(), field.path(), size - text.size()});
  message.content += text;
}

void ConversationBuilder::add_reasoning(const Field& field) {
  if (field.text().empty()) return;
  Message& message = conversation_.messages.back();
  if (message.reasoning.empty()) {
    message.reasoning_path = field.path();
  } else {
    message.reasoning += '\n';
  }
  message.reasoning += field.text();
}

void ConversationBuilder::add_call(std::string id, std::string name, Json arguments,
                                   const Field& field) {
  conversation_.messages.back().tool_calls.push_back(
      {std::move(id), std::move(name), std::move(arguments), field.path()});
}

void ConversationBuilder::add_image(const Field& part, const std::function<Field()>& source) {
  if (!images_.are_read) return add_attachment(part, "image");
  if (++image_count_ > kMaxImages)
    part.refuse(fmt::format("is past the limit of {} images in a request", kMaxImages));
  add_text(conversation_.messages.back().images.emplace_back(read_image(part, source()))->tag,
           part);
}

std::shared_ptr<const Image> ConversationBuilder::read_image(const Field& part,
                                                             const Field& source) const {
  constexpr size_t kLongestHead = 256;
  const std::string_view text = trim_start(source.text());
  const std::string head = lowercase(text.substr(0, kLongestHead));
  if (head.starts_with("data:")) {
    const size_t comma = head.find(',');
    if (comma == std::string::npos || !head.substr(0, comma).ends_with("base64"))
      source.expected("a URL like data:image/png;base64,DATA");
    return std::make_shared<Image>(text.substr(comma + 1), part.path());
  }
  if (head.find(':') == std::string::npos) return std::make_shared<Image>(text, part.path());
  if (!images_.fetch) {
    source.refuse(
        "is a URL, and this server fetches none; send the image in base64, or start the server "
        "with --image-host",
        Fault::kUnsupported);
  }
  try {
    return std::make_shared<Image>(base64(bytes_of(images_.fetch(std::string(text)))), part.path());
  } catch (const Error& error) {
    source.refuse(fmt::format("cannot be fetched: {}", error.what()));
  }
}

void ConversationBuilder::add_attachment(const Field& part, std::string_view kind) {
  if (target_ == Target::kUpstream) {
    add_unknown(part);
    return;
  }
  add_text(fmt::format("[This {} is left out, because the model reads {} only.]", kind, readable()),
           part);
  conversation_.left_out.push_back(part.path());
  // Where a result cannot hold an image, clients send it in a user message just after.
  const std::vector<Message>& messages = conversation_.messages;
  const bool follows_result = messages.size() > 1 && messages.rbegin()[1].role == Role::kTool;
  if (messages.back().role == Role::kUser && !follows_result)
    attachment_ = {messages.size() - 1, part, std::string(kind)};
}

void ConversationBuilder::add_unknown(const Field& part) {
  const std::string type =
      excerpt(target_ == Target::kLocal ? part["type"].text() : part["type"].text_or_empty());
  if (target_ == Target::kLocal)
    part.refuse(fmt::format("is of type {}, and this model reads {} only", type, readable()),
                Fault::kUnsupported);
  Json content = part.object();
  for (const char* key : {"id", "cache_control", "prompt_cache_breakpoint"}) content.erase(key);
  if (conversation_.messages.empty()) add_message(Role::kUser, part);
  add_text(fmt::format("[{} {}]", type, in_letters(quick_hash(bytes_of(dump_json(content))))),
           part);
}

void ConversationBuilder::mark(int64_t seconds) {
  if (seconds == 0 || conversation_.messages.empty()) return;
  Message& message = conversation_.messages.back();
  if (!message.tool_calls.empty() || trim(message.content).empty()) {
    pending_seconds_ = std::max(pending_seconds_, seconds);
  } else {
    message.markers.push_back({message.content.size(), seconds});
  }
}

void ConversationBuilder::add_extras(const Field& message) {
  if (member(message.json(), "reprise").is_null()) return;
  const Field field = message["reprise"];
  if (conversation_.messages.back().role == Role::kAssistant)
    field.refuse("cannot go with the assistant's message; put it on the one before or after");
  check_message_field(field);
  read_extras(field, conversation_.messages.back().extras);
}

void ConversationBuilder::add_found(std::string name) {
  conversation_.messages.back().extras.tools.push_back(std::move(name));
}

bool ConversationBuilder::has_dialogue() const {
  return std::ranges::any_of(conversation_.messages, is_dialogue);
}

void ConversationBuilder::add_compaction(const Field& block, const Field& summary, bool within) {
  if (target_ == Target::kUpstream) {
    if (within && summary) return add_text(summary);
    return add_unknown(block);
  }
  const Field packed = block["encrypted_content"];
  const std::string text = packed.text_or_empty();
  std::optional<std::vector<Message>> kept;
  try {
    kept = unpack_messages(text, block.path());
  } catch (const Error& error) {
    packed.refuse(error.what());
  }
  if (!kept && !within)
    packed.refuse(
        "is another server's, and cannot be read here; send the messages that it replaces",
        Fault::kUnsupported);
  // A compaction that has failed has no summary.
  if (!kept && !summary) return;
  if (!kept) kept = {{.content = summary.text(), .path = block.path(), .is_summary = true}};
  Message rest;
  if (within) {
    rest = {.role = conversation_.messages.back().role, .path = conversation_.messages.back().path};
    conversation_.messages.pop_back();
  }
  replace_dialogue(std::move(*kept));
  if (within) conversation_.messages.push_back(std::move(rest));
  is_reopened_ = within;
}

// A client may send a compaction in the place of all its items, those with its system prompt too.
// So a compaction has them, for a request that has none.
void ConversationBuilder::replace_dialogue(std::vector<Message> kept) {
  std::vector<Message>& messages = conversation_.messages;
  messages.erase(std::ranges::find_if(messages, is_dialogue), messages.end());
  const auto first = std::ranges::any_of(messages, &Message::is_item)
                         ? std::ranges::find_if(kept, is_dialogue)
                         : kept.begin();
  std::move(first, kept.end(), std::back_inserter(messages));
  attachment_.reset();
  conversation_.left_out.clear();
  parts_ = 0;
}

void ConversationBuilder::drop_unused() {
  if (!std::exchange(is_reopened_, false)) return;
  const Message& last = conversation_.messages.back();
  if (last.content.empty() && last.reasoning.empty() && last.tool_calls.empty() &&
      last.extras.empty())
    conversation_.messages.pop_back();
}

void ConversationBuilder::add_tool(Tool tool, int64_t marker_seconds) {
  if (conversation_.tools.size() == kMaxTools)
    throw RequestError(Fault::kInvalid, "tools", "'tools' has more than {} tools", kMaxTools);
  tool.index = conversation_.tools.size();
  conversation_.tools.push_back(std::move(tool));
  tools_seconds_ = std::max(tools_seconds_, marker_seconds);
}

Conversation ConversationBuilder::finish(const Field& body) {
  drop_unused();
  check_attachment();
  std::vector<Message>& messages = conversation_.messages;
  if (pending_seconds_ > 0)
    messages.back().markers.push_back({messages.back().content.size(), pending_seconds_});
  // Templates put tools before the system prompt, in it or after it.
  const auto first = std::ranges::find_if(messages, is_dialogue);
  if (tools_seconds_ > 0 && first != messages.end())
    first->markers.insert(first->markers.begin(), {0, tools_seconds_});
  if (messages.size() > 1 && messages[0].role == Role::kSystem && messages[0].content.empty() &&
      messages[0].extras.empty())
    messages.erase(messages.begin());

  sort_tools(conversation_.tools);
  read_extras(body["reprise"], conversation_.extras);
  if (const Field variables = body["chat_template_kwargs"])
    conversation_.template_variables = variables.object();
  return std::move(conversation_);
}

void ConversationBuilder::check_attachment() const {
  if (!attachment_) return;
  const auto later = std::span(conversation_.messages).subspan(attachment_->message + 1);
  if (std::ranges::all_of(later, [](const Message& next) { return next.role == Role::kSystem; })) {
    attachment_->part.refuse(
        fmt::format("cannot be read: this model reads {} only, so leave the {} out", readable(),
                    attachment_->kind),
        Fault::kUnsupported);
  }
}

void keep_reasoning(Conversation& conversation, size_t turns) {
  size_t seen = 0;
  bool is_in_turn = false;
  for (Message& message : std::views::reverse(conversation.messages)) {
    if (message.role == Role::kUser) is_in_turn = false;
    if (message.role != Role::kAssistant) continue;
    if (!std::exchange(is_in_turn, true)) ++seen;
    if (seen > turns) message.reasoning.clear();
  }
}

Json parse_arguments(const std::string& text) {
  if (trim(text).empty()) return Json::object();
  try {
    constexpr size_t kMaxArgumentValues = 100'000;
    if (Json parsed = parse_json(text, kMaxArgumentValues); parsed.is_object()) return parsed;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a model's broken call stays its text.
  }
  return text;
}

Tool read_tool(const Field& field, std::string_view schema_key) {
  Tool tool{.name = field["name"].text(), .strict = field["strict"].flag(), .path = field.path()};
  if (const Field description = field["description"]) tool.description = description.text();
  if (field["defer_loading"].flag()) tool.loading = Tool::Loading::kDeferred;
  if (const Field schema = field[schema_key]) tool.parameters = schema.object();
  return tool;
}

int64_t read_marker_lifetime(const Field& ttl, int64_t usual) {
  if (!ttl) return usual;
  if (ttl.text() == "in_memory") return kFiveMinutes;
  if (const std::optional<int64_t> seconds = marker_seconds(ttl.json())) return *seconds;
  ttl.expected("5m, 30m, 1h, 12h or 24h");
}

int64_t read_cache_control(const Field& holder) {
  if (member(holder.json(), "cache_control").is_null()) return 0;
  return read_marker_lifetime(holder["cache_control"]["ttl"], kFiveMinutes);
}

}  // namespace reprise
