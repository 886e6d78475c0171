// 500 made-up tools of a company, and questions that each need one of them.
#pragma once

#include <cstddef>
#include <string>

#include "base/json.h"

namespace reprise::bench {

/// As Chat Completions has them: ten actions on each of fifty things.
Json tool_catalogue();

struct Question {
  std::string text;
  std::string tool;
  /// The tool's one argument, `id`.
  std::string id;
  /// It has a word for its action that the catalogue lacks.
  bool reworded = false;
};

/// The same for the same number. Every other one is reworded.
Question tool_question(size_t number);

}  // namespace reprise::bench
