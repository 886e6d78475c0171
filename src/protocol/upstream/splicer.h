// Makes one reply, or one stream, of a provider's several rounds, without the calls that we answer.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "protocol/api.h"
#include "protocol/events.h"

namespace reprise {

/// JSON that is not in the API's shape may throw any std::exception.
class Splicer {
 public:
  struct Calls {
    /// Whether we answer the tool of this name.
    std::function<bool(const Json& name)> is_own;
    /// Is given each call in Chat Completions, to change.
    std::function<void(Json& call)> unwrap;
  };

  Splicer() = default;
  Splicer(const Splicer&) = delete;
  Splicer& operator=(const Splicer&) = delete;
  virtual ~Splicer() = default;

  /// A round is one whole reply, or a stream's events. Of those, this returns what can go on now.
  virtual void take_whole(Json reply) = 0;
  virtual std::string take_event(const Event& event) = 0;

  /// Ends a round, and returns its reply as the items that a next request would have.
  virtual Json end_round() = 0;
  /// Whether that round stopped for its calls' results.
  virtual bool awaits_results() const = 0;

  /// These are for after the last round, whose usage they have.
  virtual Json visible_items() const = 0;
  virtual Json whole() const = 0;
  /// Under which the provider has stored them all, if its API does that.
  virtual Json last_id() const { return nullptr; }
  virtual std::string stream_end() = 0;
};

std::unique_ptr<Splicer> chat_splicer(Splicer::Calls calls);
std::unique_ptr<Splicer> messages_splicer(Splicer::Calls calls);
/// A provider that `stores` nothing knows no item by its id.
std::unique_ptr<Splicer> responses_splicer(Splicer::Calls calls, bool stores);

/// Appends text to a member that may be missing.
inline void append_member(Json& object, const std::string& key, const Json& text) {
  Json& target = object[key];
  if (!target.is_string()) target = "";
  target.get_ref<std::string&>() += text.get_ref<const std::string&>();
}

}  // namespace reprise
