// The semantic cache takes only requests that are a single question.
#pragma once

#include <string>

#include "protocol/api.h"

namespace reprise {

struct Question {
  /// Null if the request is one question. Otherwise why not, in a word.
  const char* obstacle = nullptr;
  std::string text;
  /// All else in the body, but for how the reply is to be delivered.
  std::string context;
};

/// `body` may be any JSON object.
Question read_question(Api api, const Json& body);

}  // namespace reprise
