// Writes a layout back into the request that it was made from, so all else in that stays as it is.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "base/json.h"
#include "chat/conversation.h"
#include "protocol/api.h"

namespace reprise {

/// Whether the request, or any of its messages, has a `reprise` key.
bool has_own_fields(Api api, const Json& body);

class Rewriter {
 public:
  /// The items of the request that make one message, or in Messages several.
  struct Span {
    size_t begin;
    size_t end;
  };

  /// `given` is what was read from `body`. Our own fields are removed.
  Rewriter(Api api, Json body, const Conversation& given);

  /// Takes text out of the string at `path`, where it first stands from `offset` on. A part that
  /// is left empty goes, which moves later ones.
  void remove_text(const std::string& path, size_t offset, std::string_view text);

  /// The request with what was added to its messages, with the messages that were added, and
  /// without those that were dropped. Volatile values are a part of their own, so that a marker can
  /// stand before them.
  Json write(const Conversation& laid_out) const;

 private:
  Api api_;
  Json body_;
  std::map<size_t, Span> spans_;  // By the index in a message's path.
};

/// Adds a tool at the end of the request's. Not for Gemini.
void add_listed_tool(Api api, const Tool& tool, Json& body);

}  // namespace reprise
