// Writes a layout back into the request that it was made from, so all else in that stays as it is.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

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

  /// In Messages, makes each text that is added a block of its own. The prompt is then the same
  /// whether a client sends a message as a string or, to mark it, as a list.
  void add_text_as_blocks() { adds_blocks_ = true; }

  /// The request with what was added to its messages, with the messages that were added, and
  /// without those that were dropped. Volatile values are a part of their own, so that a marker can
  /// stand before them.
  Json write(const Conversation& laid_out) const;

  /// For each run of assistant messages, and then for the end: a digest of all that the layout has
  /// added or left out before it, or `seed` if it has done nothing. `laid_out` has no volatile
  /// values.
  std::vector<std::string> layout_digests(const Conversation& laid_out, std::string seed) const;

 private:
  Api api_;
  Json body_;
  std::map<size_t, Span> spans_;  // By the index in a message's path.
  bool adds_blocks_ = false;
};

/// Ends a message's content in Messages with the volatile values of
/// `Conversation::drop_volatile_suffix`.
void append_text_block(Json& content, std::string_view values);

/// Adds a tool at the end of the request's. Not for Gemini.
void add_listed_tool(Api api, const Tool& tool, Json& body);

}  // namespace reprise
