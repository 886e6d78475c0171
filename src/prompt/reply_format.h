// How a model writes its reasoning, its text and its tool calls. One description serves to parse a
// reply, to constrain it, and to write a call where the template does not.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"

namespace reprise {

/// Empty for a model that does not reason.
struct ReasoningFormat {
  std::string open;
  std::string close;
  /// What the model writes next, which is no part of its answer.
  std::string after;
};

/// Empty unless the model has to say that its text is text.
struct TextFormat {
  std::string open;
  std::string close;
  /// Further tags between the parts of a reply.
  std::vector<std::string> ignored;
};

/// In the strings of a `CallFormat`, these bytes stand for what differs from call to call.
namespace slot {
constexpr char kName = '\1';
constexpr char kKey = '\2';
constexpr char kIndex = '\3';
constexpr char kId = '\4';
/// One of `CallFormat::type_words`.
constexpr char kType = '\5';
constexpr std::string_view kAll = "\1\2\3\4\5";
}  // namespace slot

/// `text` with `value` in the place of each `slot`.
std::string fill(std::string_view text, char slot, std::string_view value);

/// Calls are `open`, `lead`, the calls with `join` between them, `trail` and `close`.
/// A call is `before_name`, its name, `note`, `after_name`, its arguments and `after_arguments`.
struct CallFormat {
  enum class Style : uint8_t {
    kObject,   ///< The whole call is a JSON object.
    kJson,     ///< The arguments are a JSON object.
    kTagged,   ///< Each argument stands between tags. A string is bare, and all else is JSON.
    kLiteral,  ///< The arguments are literals, as in Python or JavaScript.
  };

  Style style = Style::kObject;
  /// If it is empty, a reply that starts with a brace, or else with a tool's name, may be a call.
  std::string open;
  /// Further spellings of `open` that the model uses.
  std::vector<std::string> other_opens;
  std::string lead;
  std::string join;
  std::string trail;
  /// If it is empty, a call ends where the next one opens, or with the reply.
  std::string close;
  bool is_parallel = true;
  /// What the first call has for `slot::kIndex`.
  size_t first_index = 0;

  std::string before_name;
  /// Usual, but the model may write anything here.
  std::string note;
  std::string after_name;
  std::string after_arguments;
  /// The members of a call that is an object.
  std::string name_key = "name";
  std::string arguments_key = "arguments";

  // For tagged and literal arguments.
  std::string before_key;
  std::string after_key;
  std::string after_value;
  std::string between;
  /// Stands on both sides of a string, which then has no escapes.
  std::string quote;
  bool sorts_keys = false;
  /// By the name of a JSON type.
  std::map<std::string, std::string> type_words;
  /// If it is set, objects and arrays are tagged too, and this is the key of an array's items.
  std::string item_key;
  /// A string may be an XML CDATA section.
  bool has_cdata = false;

  /// A token that ends the reply, whether or not the model's file says so.
  std::string end;
};

struct ReplyFormat {
  ReasoningFormat reasoning;
  TextFormat text;
  CallFormat calls;
  /// False if the template writes calls in a way that we cannot read back.
  bool reads_calls = true;

  /// All tags but those of calls. Some may be empty.
  std::vector<std::string_view> frame() const;
  /// Whether this token's spelling is part of the format, and so does not end a reply.
  bool uses(std::string_view spelling) const;
};

/// As the model would write them.
std::string write_calls(const CallFormat& format, std::span<const ToolCall> calls);

}  // namespace reprise
