#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply.h"
#include "prompt/reply_format.h"

namespace reprise {

/// Splits a reply into reasoning, text and calls as it streams. The parts are the same however the
/// reply is cut. A call is handed on once it is whole, since a broken one must come out as text.
class ReplyParser {
 public:
  enum class Start : uint8_t { kFresh, kInReasoning, kInText };

  /// With no `tools`, a call is text. The format and the tools must outlive the parser.
  ReplyParser(const ReplyFormat& format, std::span<const Tool> tools, Start start,
              bool constrained);

  /// Adds to `delta` what is now certain.
  void feed(std::string_view text, Delta& delta);
  /// Adds the rest. Unless the reply is `cut_off`, its last call need not have been closed.
  void finish(bool cut_off, Delta& delta);

  bool in_reasoning() const { return state_ == State::kReasoning; }

 private:
  enum class State : uint8_t { kText, kReasoning, kCall };
  struct Tag {
    std::string_view spelling;
    State next;
  };

  void parse(Delta& delta);
  bool parse_text(Delta& delta);
  bool parse_reasoning(Delta& delta);
  bool parse_call(Delta& delta);
  bool accept_calls(size_t end, size_t closer, Delta& delta);
  void give_up_call(size_t end, Delta& delta);
  void emit(Part::Kind kind, size_t size, Delta& delta);
  void enter(State state);

  const ReplyFormat& format_;
  std::span<const Tool> tools_;
  bool constrained_;
  std::vector<Tag> tags_;  // What text is searched for.

  State state_;
  std::string held_;
  std::string space_;  // Whitespace before `held_`, which is dropped if a tag comes next.
  bool fresh_;         // There has been nothing but whitespace since the start or the last tag.
  bool after_tag_;     // Such whitespace is dropped.
  bool ended_ = false;
  bool cut_off_ = false;

  // In a call, which `held_` starts with.
  size_t body_ = 0;
  size_t searched_ = 0;
  size_t tries_ = 0;
};

}  // namespace reprise
