#include "chat/reply.h"

#include <utility>

namespace reprise {

void Delta::add(Part part) {
  if (part.kind != Part::Kind::kCall) {
    if (part.text.empty()) return;
    if (!parts.empty() && parts.back().kind == part.kind) {
      parts.back().text += part.text;
      return;
    }
  }
  parts.push_back(std::move(part));
}

void Delta::append(const Delta& next) {
  choice = next.choice;
  for (const Part& part : next.parts) add(part);
  scores.insert(scores.end(), next.scores.begin(), next.scores.end());
  finish = next.finish;
  stop_string = next.stop_string;
}

Message Delta::message() const {
  Message message{.role = Role::kAssistant};
  for (const Part& part : parts) {
    if (part.kind == Part::Kind::kCall) message.tool_calls.push_back(part.call);
    (part.kind == Part::Kind::kReasoning ? message.reasoning : message.content) += part.text;
  }
  return message;
}

}  // namespace reprise
