// How each family of models writes its reasoning and its tool calls. One description serves to
// parse a reply, to constrain it, and to write a call where the template does not.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "chat/conversation.h"

namespace reprise {

/// Empty for a model that does not reason.
struct ReasoningFormat {
  std::string_view open;
  std::string_view close;
  /// What the model writes next, which is no part of its answer.
  std::string_view after;
};

/// Calls are `open`, `lead`, the calls with `join` between them, `trail` and `close`.
/// A call is `before_name`, its name, `note`, `after_name`, its arguments and `after_arguments`.
struct CallFormat {
  enum class Style : uint8_t {
    kObject,   ///< The whole call is a JSON object.
    kJson,     ///< The arguments are a JSON object.
    kTagged,   ///< Each argument stands between tags. A string is bare, and all else is JSON.
    kLiteral,  ///< The arguments are literals, as in Python or JavaScript.
  };

  std::string_view name;
  /// What shows that a template is of this family, in its source or in what it renders.
  std::array<std::string_view, 2> signs;
  Style style = Style::kObject;

  /// If it is empty, a reply that starts with a brace may be a call.
  std::string_view open;
  /// Further spellings of `open` that the model uses.
  std::array<std::string_view, 2> other_opens;
  std::string_view lead;
  /// Empty where a reply has only one call.
  std::string_view join;
  std::string_view trail;
  /// If it is empty, a call ends where the next one opens, or with the reply.
  std::string_view close;

  std::string_view before_name;
  /// Usual, but the model may write anything here.
  std::string_view note;
  std::string_view after_name;
  std::string_view after_arguments;

  // For tagged and literal arguments.
  std::string_view before_key;
  std::string_view after_key;
  std::string_view after_value;
  std::string_view between;
  /// Stands on both sides of a string, which then has no escapes.
  std::string_view quote;
  bool sorts_keys = false;

  /// Opens a reply's text, where the model has to say that it is text.
  std::string_view text_open;
  /// Left out of a reply's text.
  std::array<std::string_view, 2> ignored;
  /// A token that ends the reply, whether or not the model's file says so.
  std::string_view end;
};

struct ReplyFormat {
  ReasoningFormat reasoning;
  CallFormat calls;

  /// Whether this token's spelling is part of the format, and so does not end a reply.
  bool uses(std::string_view spelling) const;
};

/// The first is for models whose templates show no other.
std::span<const CallFormat> call_formats();

/// `evidence` is a template's source and something that it has rendered.
ReplyFormat choose_reply_format(std::string_view evidence);

/// As the model would write them.
std::string write_calls(const CallFormat& format, std::span<const ToolCall> calls);

}  // namespace reprise
