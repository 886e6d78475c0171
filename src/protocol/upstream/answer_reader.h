#pragma once

#include <optional>
#include <string>

#include "chat/reply.h"
#include "protocol/api.h"

namespace reprise {

/// Reads an upstream's reply for the semantic cache, in any API, whole or event by event.
class AnswerReader {
 public:
  explicit AnswerReader(Api api) : api_(api) {}

  void take(const Json& reply_or_event);

  /// None unless the reply has come to its natural end, and has nothing but text and reasoning.
  std::optional<Delta> answer() const;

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
