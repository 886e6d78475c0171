// What the server adds to a turn and its client does not send back: calls that the server answered,
// and the tools that a user's message retrieved.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "compose/memory.h"

namespace reprise::compose {

class HiddenTurns {
 public:
  /// The deferred tools for a user's text.
  using Retrieve = std::function<std::vector<std::string>(const std::string& text)>;

  /// `key` is that of the conversation's opening. The memory must outlive this.
  HiddenTurns(const Memory& memory, std::string key) : memory_(memory), key_(std::move(key)) {}

  /// Puts back what was stored for each reply. `retrieve`, if set, serves the user messages for
  /// which nothing was stored.
  std::vector<Message> restore(std::vector<Message> dialogue, const Retrieve& retrieve);
  size_t restored() const { return restored_; }

  /// Stores the turn after that dialogue, for when `visible` comes back. `whole` has all of the
  /// turn's messages, or none if the client has seen them all.
  void store(const Message& visible, std::span<const Message> whole) const;

 private:
  void settle(std::span<Message> inputs, const Json& stored, const Retrieve& retrieve);

  const Memory& memory_;
  std::string key_;
  size_t restored_ = 0;
  Json retrieved_;  // The tools retrieved for each user message since the last reply.
};

}  // namespace reprise::compose
