// Deferred tools at a provider's Chat Completions. Its model can call only what is listed, and a
// change to the list loses the cache. So one listed tool calls all those that are found.
#pragma once

#include <set>
#include <string>

#include "chat/conversation.h"

namespace reprise {

/// Lists the tools that are marked as deferred like any others.
void list_deferred_tools(Json& body);

class Dispatcher {
 public:
  explicit Dispatcher(std::span<const Tool> tools);

  bool is_needed() const { return !deferred_.empty(); }

  /// Puts the one tool in the place of the deferred ones: in the list, in calls and in the choice.
  void wrap(Json& body) const;
  /// Makes a reply's call of it the call that it stands for.
  void unwrap(Json& call) const;

 private:
  std::set<std::string> deferred_;
};

}  // namespace reprise
