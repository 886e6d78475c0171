#include "compose/hidden_turns.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "chat/stored_messages.h"

namespace reprise::compose {
namespace {

// Calls with no result in the stored turn are the client's, whose results use its own ids.
std::vector<Message> turn_for(Message visible, const Json& stored) {
  std::vector<Message> turn = read_messages(stored, visible.path);
  auto given = visible.tool_calls.begin();
  for (Message& message : turn) {
    for (ToolCall& call : message.tool_calls) {
      if (std::ranges::count(turn, call.id, &Message::tool_call_id) == 0 &&
          given != visible.tool_calls.end())
        call.id = given++->id;
    }
  }
  if (!visible.markers.empty())
    turn.back().markers = {{turn.back().content.size(), visible.markers.back().seconds}};
  return turn;
}

}  // namespace

std::vector<Message> HiddenTurns::restore(std::vector<Message> dialogue, const Retrieve& retrieve) {
  std::vector<Message> whole;
  whole.reserve(dialogue.size());
  const auto is_reply = [](const Message& one) {
    return one.role == Role::kAssistant && !one.is_settled;
  };
  std::vector<std::string> keys;
  for (const Message& message : dialogue) {
    key_ = key_after(key_, message);
    if (is_reply(message)) keys.push_back(key_);
  }
  memory_.expect(keys);
  size_t settled = 0;
  auto key = keys.begin();
  for (Message& message : dialogue) {
    if (!is_reply(message)) {
      whole.push_back(std::move(message));
      continue;
    }
    const Json stored = memory_.find(*key++).value_or(Json());
    settle(std::span(whole).subspan(settled), member(stored, "retrieved"), retrieve);
    if (member(stored, "messages").empty()) {
      whole.push_back(std::move(message));
    } else {
      ++restored_;
      std::ranges::move(turn_for(std::move(message), stored.at("messages")),
                        std::back_inserter(whole));
    }
    settled = whole.size();
  }
  settle(std::span(whole).subspan(settled), Json(), retrieve);
  return whole;
}

// A stored result holds even if the catalogue has changed since, and would now rank otherwise.
void HiddenTurns::settle(std::span<Message> inputs, const Json& stored, const Retrieve& retrieve) {
  retrieved_ = Json::array();
  for (Message& message : inputs) {
    if (message.role != Role::kUser || message.is_settled || message.is_summary) continue;
    std::vector<std::string> names;
    if (retrieved_.size() < stored.size()) {
      names = stored.at(retrieved_.size()).get<std::vector<std::string>>();
    } else if (retrieve) {
      names = retrieve(message.content);
    } else {
      continue;
    }
    retrieved_.push_back(names);
    std::ranges::move(names, std::back_inserter(message.extras.tools));
  }
}

void HiddenTurns::store(const Message& visible, std::span<const Message> whole) const {
  if (whole.empty() && retrieved_.empty()) return;
  memory_.add(key_after(key_, visible),
              {{"retrieved", retrieved_}, {"messages", write_messages(whole)}});
}

}  // namespace reprise::compose
