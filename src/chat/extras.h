// What a request gives beside its text, for `compose/` to lay out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace reprise {

/// A retrieved source.
struct Document {
  std::string id;
  std::string text;
  std::string path;
  std::string title;
  std::string url;
};

/// These come with one message, or with a whole conversation.
struct Extras {
  std::vector<std::string> skills;
  std::vector<Document> documents;
  /// The documents keep their order. A message that does not say follows its conversation.
  std::optional<bool> ranked;
  /// Volatile values: an object, or null.
  Json values;
  /// The names of deferred tools that can be called from here on.
  std::vector<std::string> tools;
  /// Of the `reprise` key in the request.
  std::string path;

  bool empty() const {
    return skills.empty() && documents.empty() && values.empty() && tools.empty();
  }
};

struct Compaction {
  enum class Mode : uint8_t {
    /// The client goes on sending the whole history.
    kUnseen,
    /// The reply starts with the summary, which the client sends back.
    kInReply,
    /// The same, and a reply that has a summary has nothing else.
    kPause,
    /// The same, whatever the conversation's length.
    kNow,
  };

  Mode mode = Mode::kUnseen;
  /// In prompt tokens. 0 is never, and with none the server's setting holds.
  std::optional<size_t> threshold;
  /// For the summariser, instead of ours.
  std::string instructions;
};

constexpr size_t kLeastCompactAt = 512;

struct LayoutOptions {
  /// Whether the model is shown the server's Skills, and whether it can load them.
  bool router = true;
  bool skill_tool = true;
  /// Who finds deferred tools.
  bool model_searches = true;
  bool message_searches = false;
  size_t matches = 5;
  /// The name of the provider's search tool, if the request has that. Replies then show searches.
  std::string search_tool;
  std::optional<bool> stabilize;
  Compaction compaction;
};

}  // namespace reprise
