// Requests that are one question, and replies that are one text: what the answer cache deals in.
#pragma once

#include <optional>
#include <string>

#include "protocol/api.h"
#include "protocol/events.h"

namespace reprise {

struct Question {
  /// Null if the request is one question. Otherwise why not, in a word.
  const char* obstacle = nullptr;
  std::string text;
  /// All else in the body, but for how the reply is to be delivered.
  std::string context;
};

/// Takes any JSON object.
Question read_question(Api api, const Json& body);

/// Gathers the text of a reply in any of the APIs, whole or event by event.
class PlainReply {
 public:
  explicit PlainReply(Api api) : api_(api) {}

  void take(const Json& reply_or_event);

  /// Its text, once it has come to its natural end with nothing else but reasoning.
  std::optional<std::string> text() const;

 private:
  void take_chat(const Json& choice);
  void take_message(const Json& data);
  void take_response(const Json& response);
  void take_gemini(const Json& candidate);
  void add(const Json& text);
  void end(const Json& reason, bool is_natural);

  Api api_;
  std::string text_;
  bool has_ended_ = false;
  bool is_plain_ = true;
};

}  // namespace reprise
