// A request as the row of pieces that its prompt is made of.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "chat/conversation.h"
#include "chat/miss.h"

namespace reprise::insight {

/// A tool, or a message's reasoning, text or call.
struct Piece {
  enum class Kind : uint8_t { kTool, kReasoning, kText, kCall };
  /// Its text is cut where the content says, so an edit changes only the chunks around it.
  struct Chunk {
    uint32_t hash;
    uint32_t end;
  };

  /// Its bytes, with about what a template puts around it. An image counts as some 750 tokens.
  size_t weight() const { return text.size() + 16 + (3000 * images); }
  bool is_tool() const { return kind == Kind::kTool; }
  /// Neither a tool nor of a system message.
  bool is_dialogue() const { return role != Role::kSystem; }

  Kind kind = Kind::kText;
  Role role = Role::kSystem;
  /// The name of a tool or a call.
  std::string name;
  std::string text;
  /// Hashes the fields above, and the scope in which the piece was seen.
  uint64_t hash = 0;
  std::vector<Chunk> chunks;
  size_t images = 0;
};

struct Slot {
  std::shared_ptr<const Piece> piece;
  /// The index of its message or tool.
  uint32_t owner = 0;
  /// For a call, its index within its message.
  uint32_t call = 0;

  const Piece* operator->() const { return piece.get(); }
};

using Outline = std::span<const Slot>;

size_t weight_of(Outline outline);

/// Keeps each piece once, for as long as any outline has it. The pool must outlive the outlines.
class PiecePool {
 public:
  /// Tools come first: in the order given if `as_sent`, and else by name.
  std::vector<Slot> outline(const Conversation& conversation, uint64_t scope, bool as_sent);
  void add_message(const Message& message, size_t index, uint64_t scope, std::vector<Slot>& slots);

  std::shared_ptr<const Piece> intern(Piece::Kind kind, Role role, std::string_view name,
                                      std::string_view text, uint64_t scope);

  size_t bytes() const { return bytes_; }

 private:
  std::unordered_map<uint64_t, std::weak_ptr<const Piece>> pieces_;
  size_t bytes_ = 0;
};

/// Sets a miss's area, path and offset to byte `at` of a piece of this conversation, or to the
/// whole of its tool or message.
void locate(const Conversation& conversation, const Slot& slot, size_t at, Miss& miss);
void locate_owner(const Conversation& conversation, const Slot& slot, Miss& miss);

}  // namespace reprise::insight
