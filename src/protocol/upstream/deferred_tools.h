// Deferred tools at a provider's Chat Completions. Its model can call only what is listed, and a
// change to the list loses the cache. So one listed tool calls all those that are found.
#pragma once

#include <set>
#include <string>

#include "chat/conversation.h"

namespace reprise {

/// Removes `defer_loading` from a request's tools, so that all are listed.
void list_deferred_tools(Json& body);

class DeferredToolProxy {
 public:
  explicit DeferredToolProxy(std::span<const Tool> tools);

  bool is_needed() const { return !deferred_.empty(); }

  /// Puts the proxy tool in the place of the deferred ones: in the list, in calls and in the
  /// choice.
  void wrap(Json& body) const;
  /// Turns a reply's call of the proxy tool into the call that it stands for.
  void unwrap(Json& call) const;

 private:
  std::set<std::string> deferred_;
};

}  // namespace reprise
