#include "compose/composition.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "chat/stored_messages.h"
#include "compose/skill_snapshot.h"

namespace reprise::compose {
namespace {

using Mode = ToolChoice::Mode;

size_t threshold_of(const Request& request, const Settings& settings) {
  return request.layout.compaction.threshold.value_or(settings.compact_at);
}

// A handle's pages are for a prompt that starts with the handle.
bool has_router(const Request& request, const Settings& settings) {
  return request.layout.router && !settings.skills->skills.empty() &&
         !request.conversation()->handle_messages;
}

}  // namespace

bool Composition::is_needed(const Request& request, const Settings& settings) {
  const Conversation* conversation = request.conversation();
  if (conversation == nullptr) return false;
  const auto has_extras = [](const Message& message) {
    return message.is_summary || !message.extras.empty();
  };
  return has_router(request, settings) || request.layout.stabilize.value_or(settings.stabilize) ||
         threshold_of(request, settings) > 0 ||
         request.layout.compaction.mode == Compaction::Mode::kNow ||
         !conversation->extras.empty() || std::ranges::any_of(conversation->messages, has_extras) ||
         !std::ranges::all_of(conversation->tools, &Tool::is_up_front);
}

Composition::Composition(const Request& request, Settings settings, Memory memory)
    : settings_(std::move(settings)),
      memory_(std::move(memory)),
      request_(request),
      frame_{std::get<Conversation>(std::move(request_.prompts.front())), *settings_.skills,
             has_router(request, settings_)} {
  request_.prompts.clear();
  Conversation& opening = frame_.opening;
  std::vector<Message> dialogue = split(std::exchange(opening.messages, {}));
  check(dialogue);
  closing_.tools = request.tool_choice.names;
  closing_.values = opening.extras.values;

  // Stored turns are found again under a system prompt that gives another time.
  for (Message& message : opening.messages) {
    Message stable = message;
    std::vector<Moved> moved = take_changing(stable);
    opening_key_ = key_after(opening_key_, stable);
    if (!request.layout.stabilize.value_or(settings_.stabilize)) continue;
    message = std::move(stable);
    std::ranges::move(moved, std::back_inserter(moved_));
  }
  for (const Moved& moved : moved_) closing_.statements.push_back(moved.text);

  own_ = add_own_tools(request.layout, frame_.has_router ? &frame_.skills : nullptr, opening.tools);
  index_.emplace(opening.tools, settings_.embed);
  restore(std::move(dialogue));
}

// Gives the frame its messages, and returns the others.
std::vector<Message> Composition::split(std::vector<Message> messages) {
  Conversation& opening = frame_.opening;
  if (opening.continues) {
    closing_.begun = std::move(messages.back());
    messages.pop_back();
    begun_ = closing_.begun->content;
  }
  const auto first = std::find_if(
      messages.begin() + static_cast<ptrdiff_t>(opening.handle_messages.value_or(0)),
      messages.end(), [](const Message& message) { return message.role != Role::kSystem; });
  opening.messages.assign(std::move_iterator(messages.begin()), std::move_iterator(first));
  messages.erase(messages.begin(), first);
  return messages;
}

void Composition::check(const std::vector<Message>& dialogue) const {
  const auto check_skills = [&](const Extras& extras) {
    for (size_t index = 0; index < extras.skills.size(); ++index) {
      if (frame_.skills.find(extras.skills[index]) != nullptr) continue;
      throw RequestError(Fault::kInvalid, fmt::format("{}.skills[{}]", extras.path, index), "{}",
                         frame_.skills.unknown(extras.skills[index]));
    }
  };
  check_skills(frame_.opening.extras);
  for (const std::vector<Message>* messages : {&frame_.opening.messages, &dialogue}) {
    for (const Message& message : *messages) {
      if (!message.is_settled) check_skills(message.extras);
    }
  }
  const ToolChoice& choice = request_.tool_choice;
  if (choice.mode == Mode::kRequired && choice.names.empty() && frame_.opening.tools.empty())
    throw RequestError(Fault::kInvalid, "tool_choice", "'tool_choice' needs a tool to call");
}

void Composition::restore(std::vector<Message> dialogue) {
  const LayoutOptions& options = request_.layout;
  const bool has_deferred = !std::ranges::all_of(frame_.opening.tools, &Tool::is_up_front);
  if (!own_.any() && !has_deferred) {
    dialogue_ = std::move(dialogue);
    return;
  }
  HiddenTurns::Retrieve retrieve;
  if (options.message_searches && has_deferred)
    retrieve = [&](const std::string& text) { return index_->search(text, options.matches); };
  dialogue_ = hidden_.emplace(memory_, opening_key_).restore(std::move(dialogue), retrieve);
  restored_ += hidden_->restored();
}

bool Composition::compact(const Summarizer& summarizer, bool may_write) {
  Compaction options = request_.layout.compaction;
  const bool is_asked = options.mode == Compaction::Mode::kNow;
  if (!is_asked) options.threshold = threshold_of(request_, settings_);
  if (options.threshold == 0U) return true;
  Compactor compactor(frame_, dialogue_, options, summarizer, memory_);
  if (may_write) {
    compactor.run();
  } else if (is_asked || compactor.has_work()) {
    return false;
  }
  summarized_ = compactor.summarized();
  if (summarized_ == 0) return true;
  std::vector<Message> compacted = compactor.result();
  if (options.mode == Compaction::Mode::kUnseen) {
    dialogue_ = std::move(compacted);
    return true;
  }
  // From here on, the conversation is what the client will make of this part.
  std::vector<Message> whole;
  std::ranges::copy_if(
      std::span(frame_.opening.messages).subspan(frame_.opening.handle_messages.value_or(0)),
      std::back_inserter(whole), &Message::is_item);
  whole.insert(whole.end(), compacted.begin(), compacted.end());
  compaction_ = {.kind = Part::Kind::kCompaction,
                 .text = compacted.front().content,
                 .packed = pack_messages(whole)};
  for (Message& message : compacted) message.is_settled = true;
  restore(std::move(compacted));
  return true;
}

Request Composition::next_request() {
  std::vector<Message> dialogue = dialogue_;
  dialogue.insert(dialogue.end(), turn_.begin(), turn_.end());
  Arranged arranged = arrange(frame_, std::move(dialogue), closing_);
  shown_ = std::move(arranged.shown);
  Request request = request_;
  request.tool_choice = choice_among(arranged.conversation.tools);
  request.prompts.emplace_back(std::move(arranged.conversation));
  return request;
}

ToolChoice Composition::choice_among(const std::vector<Tool>& tools) const {
  ToolChoice choice = request_.tool_choice;
  const auto is_ours = [&](const std::string& name) { return own_.include(name); };
  // A call of ours that was forced is made once.
  if (rounds_ > 0 && choice.names.size() == 1 && is_ours(choice.names.front())) choice = {};
  // Several replies cannot go on in one conversation.
  if (!own_.any() || choice.mode == Mode::kNone || (rounds_ < kMostRounds && request_.choices == 1))
    return choice;
  if (choice.names.empty()) {
    for (const Tool& tool : tools) choice.names.push_back(tool.name);
  }
  std::erase_if(choice.names, is_ours);
  if (choice.names.empty()) choice.mode = Mode::kNone;
  return choice;
}

std::vector<Part> Composition::answer(Message reply) {
  ++rounds_;
  reply.path = reply.reasoning_path = "reprise";
  reply.is_settled = true;
  if (closing_.begun) reply.content.insert(0, std::exchange(closing_.begun, {})->content);
  const std::vector<ToolCall> calls = reply.tool_calls;
  turn_.push_back(std::move(reply));
  std::vector<Part> searches;
  for (const ToolCall& call : calls) {
    if (!is_own(call)) continue;
    if (call.name == own_.load_skill) {
      turn_.push_back(answer_skill_call(call, frame_.skills));
      continue;
    }
    turn_.push_back(answer_search(call, *index_, request_.layout.matches));
    if (request_.layout.search_tool.empty()) continue;
    searches.push_back({.kind = Part::Kind::kSearch, .call = call});
    searches.push_back(
        {.kind = Part::Kind::kFound, .call = call, .found = turn_.back().extras.tools});
  }
  return searches;
}

void Composition::withdraw() {
  for (Message& result : std::views::reverse(turn_)) {
    if (result.role != Role::kTool) break;
    result.content = "Error: this is too long for what is left of the context.";
    result.extras = {};
  }
}

void Composition::remember(Message visible) const {
  visible.content.insert(0, begun_);
  if (hidden_) hidden_->store(visible, std::span(turn_).first(turn_.size() > 1 ? turn_.size() : 0));
}

std::function<Json()> Composition::skills_saver() const {
  return [memory = memory_, set = settings_.skills, shown = shown_.skills] {
    return save_skills(memory, *set, shown);
  };
}

Json Composition::report() const {
  Json report;
  const auto list = [&](const char* key, const std::vector<std::string>& texts) {
    if (!texts.empty()) report[key] = texts;
  };
  const auto count = [&](const char* key, size_t number) {
    if (number > 0) report[key] = number;
  };
  std::vector<std::string> keys;
  for (const auto& [key, value] : closing_.values.items()) keys.push_back(key);
  std::vector<std::string> moved;
  moved.reserve(moved_.size());
  for (const Moved& one : moved_) moved.emplace_back(trim(one.text));
  std::vector<std::string> calls;
  for (const Message& message : turn_) {
    for (const ToolCall& call : message.tool_calls) {
      if (is_own(call)) calls.push_back(call.name + " " + dump_json(call.arguments));
    }
  }
  const std::vector<Tool>& tools = frame_.opening.tools;
  count("router", frame_.has_router ? frame_.skills.skills.size() : 0);
  list("skills", shown_.skills);
  list("sources", shown_.documents);
  count("repeated_sources", shown_.repeated_documents);
  count("deferred_tools",
        tools.size() - static_cast<size_t>(std::ranges::count_if(tools, &Tool::is_up_front)));
  list("tools", shown_.tools);
  list("calls", calls);
  count("restored_turns", restored_);
  count("summarized_messages", summarized_);
  list("moved", moved);
  list("volatile", keys);
  return report;
}

}  // namespace reprise::compose
