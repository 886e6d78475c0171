#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply.h"
#include "prompt/call_stream.h"

namespace reprise {

/// Splits a reply into reasoning, text and calls as it streams. The parts are the same however the
/// reply is cut. A short call is handed on once it is whole, so that a broken one can come out as
/// text.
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
  /// Elsewhere, the model only speaks of a tag.
  enum class Where : uint8_t { kAnywhere, kFirst, kLineStart };
  struct Tag {
    std::string_view spelling;
    State next;
    Where where = Where::kAnywhere;
  };

  void parse(Delta& delta);
  bool is_at(size_t at, std::string_view tag) const;
  bool starts_line(size_t at) const;
  const Tag* tag_at(size_t at, bool is_first) const;
  bool parse_text(Delta& delta);
  bool parse_reasoning(Delta& delta);
  bool parse_call(Delta& delta);
  std::string_view body(size_t end) const;
  bool accept_calls(size_t end, size_t closer, Delta& delta);
  void give_up_call(size_t end, Delta& delta);
  void emit(Part::Kind kind, size_t size, Delta& delta);
  void enter(State state);

  const ReplyFormat& format_;
  std::span<const Tool> tools_;
  bool constrained_;
  std::vector<Tag> tags_;  // What text is searched for, the longest first.

  State state_;
  std::string held_;
  std::string space_;  // Whitespace before `held_`, which is dropped if a tag comes next.
  bool fresh_;         // There has been nothing but whitespace since the start or the last tag.
  bool after_tag_;     // Such whitespace is dropped.
  bool ended_ = false;
  bool cut_off_ = false;

  bool at_line_start_ = true;  // Of `held_`.

  // In a call, which `held_` starts with. One that has no tag of its own must name a tool.
  bool is_untagged_ = false;
  size_t body_ = 0;
  size_t searched_ = 0;
  size_t tries_ = 0;
  std::optional<CallStream> stream_;
};

}  // namespace reprise
