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
    /// May change each call of Chat Completions before it is judged.
    std::function<void(Json& call)> unwrap;
  };

  Splicer() = default;
  Splicer(const Splicer&) = delete;
  Splicer& operator=(const Splicer&) = delete;
  virtual ~Splicer() = default;

  /// A round is one whole reply, or a stream's events. `take_event` returns the bytes that the
  /// client can have now.
  virtual void take_whole(Json reply) = 0;
  virtual std::string take_event(const Event& event) = 0;

  /// Ends a round, and returns its reply as the items that a next request would have.
  virtual Json end_round() = 0;
  /// Whether that round stopped for its calls' results.
  virtual bool awaits_results() const = 0;
  /// Makes the reply end as one that has reached its limit of tokens.
  virtual void cut_off() = 0;

  /// The methods below are for after the last round, and give that round's usage.
  virtual Json visible_items() const = 0;
  virtual Json whole() const = 0;
  /// The id under which the provider has stored all rounds, if its API does that.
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
