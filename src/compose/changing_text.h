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

/// In order. Each is a line, or a sentence of one. Examples, in code fences or tags, are left out.
std::vector<Statement> find_changing(std::string_view text);

/// A statement that has been taken out of a message.
struct Moved {
  /// Of the request's string.
  std::string path;
  /// In bytes, within that string.
  size_t offset = 0;
  std::string text;
};

/// Takes them out of a message, whose markers and sources stay true.
std::vector<Moved> take_changing(Message& message);

}  // namespace reprise::compose
