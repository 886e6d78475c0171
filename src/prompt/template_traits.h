#pragma once

#include <set>
#include <string>

#include "model/chat_template.h"
#include "prompt/known_formats.h"

namespace reprise {

/// What a chat template can show, found by trying it. Templates refuse the rest, or drop it in
/// silence.
struct TemplateTraits {
  TemplateTraits() = default;
  /// `variables` are those that every render gets.
  TemplateTraits(const ChatTemplate& chat_template, const Json& variables);

  ReplyFormat format = known_frame("");

  /// It renders a user's message.
  bool chats = true;
  /// Also in the middle of a tool loop.
  bool system = true;
  /// Where it stands, after other messages.
  bool later_system = true;
  bool repeated_roles = true;
  bool empty_messages = true;

  bool tools = true;
  /// With no description or parameters.
  bool bare_tools = true;
  /// Other than strings, for a parameter that has a choice of values.
  bool any_defaults = true;
  /// What a `$ref` in a tool's schema leads to.
  bool references = true;
  /// A list as a schema's `type`.
  bool type_lists = true;
  bool calls = true;
  /// Otherwise a call's arguments must be JSON text.
  bool object_arguments = true;
  /// Otherwise a message with only calls must have null as its content.
  bool empty_content_with_calls = true;
  /// Otherwise each of the assistant's messages must have reasoning, if only an empty one.
  bool no_reasoning = true;
  bool parallel_calls = true;
  bool broken_arguments = true;
  bool text_and_reasoning_with_calls = true;
  bool results = true;
  bool user_after_result = true;
  /// A user's message leaves the reasoning before it as it was.
  bool reasoning_before_user = true;

  /// It reads `reasoning_content`, and not `reasoning` or `thinking`.
  bool reasoning_content = true;
  /// The values of `reasoning_effort` that it takes.
  std::set<std::string> efforts;
  /// What it writes for an image among the parts of a user's message. Empty if it takes no such
  /// part.
  std::string image_spelling;
};

/// A message in the form that the template takes.
Json message_json(Message message, const TemplateTraits& traits);

}  // namespace reprise
