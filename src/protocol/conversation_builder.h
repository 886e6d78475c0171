#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/conversation.h"
#include "protocol/field.h"

namespace reprise {

constexpr size_t kMaxMessages = 100'000;
constexpr size_t kMaxTools = 10'000;

/// Gathers a conversation from any API's parts. What carries no meaning is normalised here, so the
/// same conversation comes out the same through each. Failures throw RequestError.
class ConversationBuilder {
 public:
  /// The model that the conversation is for. An upstream's may read what a local one cannot.
  enum class Target : uint8_t { kLocal, kUpstream };

  explicit ConversationBuilder(Target target) : target_(target) {}
  /// For a local model.
  explicit ConversationBuilder(ImagePolicy images) : images_(std::move(images)) {}

  /// What an upstream would do to a conversation is left to that upstream.
  bool is_local() const { return target_ == Target::kLocal; }

  /// The reference lasts until the next message.
  Message& add_message(Role role, const Field& field);
  /// The last message if it is the assistant's, and else a new one.
  Message& assistant(const Field& field);

  // The methods below add to the last message.

  /// Parts are joined with a line break.
  void add_text(const Field& field) { add_text(field.text(), field); }
  /// Adds words of our own, which stand for `field`.
  void add_text(std::string_view text, const Field& field);
  void add_reasoning(const Field& field);
  void add_call(std::string id, std::string name, Json arguments, const Field& field);
  /// `source` is a URL, as a rule a `data:` one, or else base64. For a model that reads text only,
  /// this is `add_attachment`.
  void add_image(const Field& part, const std::function<Field()>& source);
  /// An image, a sound or a file, as `kind` says. It becomes a note that the model cannot read it,
  /// unless it turns out to be in the newest user message.
  void add_attachment(const Field& part, std::string_view kind);
  /// A part or an item of a type that we do not know, which is refused for a local model.
  void add_unknown(const Field& part);
  /// Puts a cache marker after all that has been added, unless `seconds` is 0.
  void mark(int64_t seconds);
  /// Reads the `reprise` key of a message in the request.
  void add_extras(const Field& message);
  /// A deferred tool can be called from here on.
  void add_found(std::string name);

  /// Whether there is more than a system prompt.
  bool has_dialogue() const;
  /// Puts a provider's compaction block or item in the place of the dialogue so far. An
  /// upstream would do that itself, so there it is only text. `summary` serves where the block is
  /// not ours, and may be missing. The message that a block is `within` goes on after it.
  void add_compaction(const Field& block, const Field& summary, bool within);

  void add_tool(Tool tool, int64_t marker_seconds = 0);

  /// Reads the fields that all APIs share.
  Conversation finish(const Field& body);

 private:
  struct Attachment {
    size_t message;
    Field part;
    std::string kind;
  };

  std::shared_ptr<const Image> read_image(const Field& part, const Field& source) const;
  const char* readable() const { return images_.are_read ? "text and images" : "text"; }
  void check_attachment() const;
  void replace_dialogue(std::vector<Message> kept);
  void drop_unused();

  Target target_ = Target::kLocal;
  ImagePolicy images_;
  size_t image_count_ = 0;
  Conversation conversation_;
  size_t parts_ = 0;                      // The parts of the last message's text.
  std::optional<Attachment> attachment_;  // The last one that a user sent.
  int64_t pending_seconds_ = 0;           // Of a marker for the start of the next message.
  int64_t tools_seconds_ = 0;
  bool is_reopened_ = false;  // The last message may have had nothing but a compaction.
};

/// Drops the reasoning of all but the last `turns` of the assistant. A turn lasts from one user's
/// message to the next.
void keep_reasoning(Conversation& conversation, size_t turns);

/// A call's arguments as OpenAI's APIs carry them: JSON in a string.
Json parse_arguments(const std::string& text);

/// Reads a tool's name and description, and its schema from the member `schema_key`.
Tool read_tool(const Field& field, std::string_view schema_key);

/// The seconds of a marker's `ttl`.
int64_t read_marker_lifetime(const Field& ttl, int64_t usual);
/// The seconds of Anthropic's marker on this object, or 0 if it has none.
int64_t read_cache_control(const Field& holder);

}  // namespace reprise
