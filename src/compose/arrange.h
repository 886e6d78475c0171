// Puts Skills, sources, tools' definitions and volatile values into a conversation's text.
#pragma once

#include <string>
#include <vector>

#include "chat/conversation.h"
#include "compose/skill_folder.h"

namespace reprise::compose {

/// All of a conversation that stays when its old turns go.
struct Frame {
  /// Its system prompt, all its tools, its settings and its extras.
  Conversation opening;
  const SkillSet& skills;
  bool has_router = false;
};

/// What goes at the end of one request's prompt, and is not part of the next.
struct Closing {
  /// Deferred tools that the reply may have to call.
  std::vector<std::string> tools;
  /// Statements that were moved out of the system prompt.
  std::vector<std::string> statements;
  Json values;
  /// The start of the reply.
  std::optional<Message> begun;
};

/// What an arrangement has put in, each once and in the prompt's order.
struct Shown {
  std::vector<std::string> skills;
  std::vector<std::string> documents;
  std::vector<std::string> tools;
  size_t repeated_documents = 0;
};

struct Arranged {
  /// Its deferred tools are only those that are shown.
  Conversation conversation;
  Shown shown;
};

/// A message's text depends on the frame and the messages before it, so a dialogue that grows keeps
/// its start. The exception is a call of a tool that was never shown, whose definition joins the
/// message before it. The result has one system prompt, so any provider takes it. A Skill or tool
/// that does not exist is passed over.
Arranged arrange(const Frame& frame, std::vector<Message> dialogue, const Closing& closing = {});

}  // namespace reprise::compose
