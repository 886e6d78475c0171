#include "chat/reply.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace reprise {

void Delta::add(Part part) {
  if (part.is_prose()) {
    if (part.text.empty()) return;
    if (!parts.empty() && parts.back().kind == part.kind) {
      parts.back().text += part.text;
      return;
    }
  }
  if (part.kind == Part::Kind::kCall && !parts.empty() && parts.back().is_open) {
    part.text = std::move(parts.back().text += part.text);
    parts.pop_back();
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
    if (part.is_open) message.tool_calls.back().arguments = part.text;
    if (part.is_prose())
      (part.kind == Part::Kind::kReasoning ? message.reasoning : message.content) += part.text;
  }
  for (std::string* text : {&message.content, &message.reasoning}) {
    if (!is_utf8(*text)) *text = parse_json(dump_json(*text)).get<std::string>();
  }
  return message;
}

void Usage::add_round(const Usage& next) {
  prompt_tokens = std::max(prompt_tokens, next.prompt_tokens);
  if (member(next.reuse, "approximate") == true && member(reuse, "approximate") != true)
    reuse = next.reuse;
  completion_tokens += next.completion_tokens;
  reasoning_tokens += next.reasoning_tokens;
}

}  // namespace reprise
