// Server-sent events.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace reprise {

constexpr const char* kKeepAliveComment = ": keep-alive\n\n";

inline std::string data_event(const Json& json) {
  return "data: " + dump_json(json) + "\n\n";
}

/// An event that is named for its `type`.
inline std::string typed_event(const Json& json) {
  return "event: " + json.at("type").get<std::string>() + '\n' + data_event(json);
}

/// Whether a whole reply, or an event's data, is an error in any of the APIs.
bool is_error_reply(const Json& data);

/// The reply that an event of Messages or Responses wraps, or else `data` itself.
const Json& reply_in(const Json& data);
const Json& reply_in(Json&& data) = delete;

struct Event {
  /// The event as it came, with the blank line that ends it.
  std::string text;
  /// Null if the event has no data, and a string if its data is no JSON.
  Json data;

  // These methods know the events of every API.

  /// Whether the event has generated output, and does not merely open a reply.
  bool has_output() const;
  /// Whether the event is Chat's usage chunk, which has no choice.
  bool is_only_usage() const;
  /// Whether it ends a reply, or one of its choices.
  bool ends_choice() const;
  /// Whether nothing more is to come.
  bool ends_stream() const;
};

/// Cuts a stream into events, whatever its line ends and however its bytes arrive.
class EventReader {
 public:
  void feed(std::string_view bytes);
  /// None until another is whole.
  std::optional<Event> next();
  /// What there is of an event that is not whole.
  std::string_view rest() const { return std::string_view(buffer_).substr(start_); }

 private:
  std::string buffer_;
  size_t start_ = 0;  // Of the event.
  size_t line_ = 0;   // The start of its first line that is not read.
  size_t searched_ = 0;
  std::string data_;
};

}  // namespace reprise
