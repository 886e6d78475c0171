// Finds the statements in a prompt that give the current time or the id of a run.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"

namespace reprise::compose {

struct Statement {
  /// Its bytes, with the space or line break that goes when it does.
  size_t begin = 0;
  size_t end = 0;
  bool is_time = false;
};

/// The statements, in order. Each is a line, or a sentence of one. Examples, in code fences or
/// tags, are left out.
std::vector<Statement> find_changing(std::string_view text);

/// A statement that has been taken out of a message.
struct Moved {
  /// The path of the request's string that had it.
  std::string path;
  /// In bytes, within that string.
  size_t offset = 0;
  std::string text;
};

/// Takes such statements out of a message, and adjusts the offsets of its markers and sources.
std::vector<Moved> take_changing(Message& message);

}  // namespace reprise::compose
