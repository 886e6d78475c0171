#include "insight/outline.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/text.h"

namespace reprise::insight {
namespace {

// Chunks have about 48 bytes. Whitespace does not count, so a respaced text has the same chunks.
std::vector<Piece::Chunk> cut_into_chunks(std::string_view text) {
  constexpr uint32_t kOdd = 2654435761U;
  constexpr size_t kLeast = 16;
  constexpr size_t kMost = 256;
  std::vector<Piece::Chunk> chunks;
  uint32_t recent = 0;
  uint32_t hash = 0;
  size_t size = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    if (byte <= ' ') continue;
    recent = (recent << 4U) + (byte * kOdd);
    hash = (hash ^ byte) * kOdd;
    ++size;
    if (size < kLeast || (recent >> 27U != 0 && size < kMost)) continue;
    chunks.push_back({std::exchange(hash, 0), static_cast<uint32_t>(at + 1)});
    size = 0;
  }
  if (size > 0) chunks.push_back({hash, static_cast<uint32_t>(text.size())});
  chunks.shrink_to_fit();
  return chunks;
}

size_t bytes_of_piece(const Piece& piece) {
  return (2 * sizeof(Piece)) + piece.name.size() + piece.text.size() +
         (piece.chunks.size() * sizeof(Piece::Chunk));
}

}  // namespace

size_t weight_of(Outline outline) {
  size_t weight = 0;
  for (const Slot& slot : outline) weight += slot->weight();
  return weight;
}

std::vector<Slot> PiecePool::outline(const Conversation& conversation, uint64_t scope,
                                     bool as_sent) {
  std::vector<Slot> slots;
  slots.reserve(conversation.tools.size() + conversation.messages.size());
  for (size_t index = 0; index < conversation.tools.size(); ++index) {
    const Tool& tool = conversation.tools[index];
    if (!tool.is_up_front()) continue;
    slots.push_back({intern(Piece::Kind::kTool, Role::kSystem, tool.name,
                            dump_json(tool_definition(tool).at("function")), scope),
                     static_cast<uint32_t>(index)});
  }
  if (as_sent)
    std::ranges::sort(slots, {},
                      [&](const Slot& slot) { return conversation.tools[slot.owner].index; });
  for (size_t index = 0; index < conversation.messages.size(); ++index)
    add_message(conversation.messages[index], index, scope, slots);
  return slots;
}

void PiecePool::add_message(const Message& message, size_t index, uint64_t scope,
                            std::vector<Slot>& slots) {
  const auto add = [&](Piece::Kind kind, std::string_view name, std::string_view text,
                       size_t call = 0) {
    slots.push_back({intern(kind, message.role, name, text, scope), static_cast<uint32_t>(index),
                     static_cast<uint32_t>(call)});
  };
  if (!message.reasoning.empty()) add(Piece::Kind::kReasoning, "", message.reasoning);
  if (!message.content.empty() || message.tool_calls.empty())
    add(Piece::Kind::kText, "", message.content);
  for (size_t call = 0; call < message.tool_calls.size(); ++call)
    add(Piece::Kind::kCall, message.tool_calls[call].name,
        dump_json(message.tool_calls[call].arguments), call);
}

std::shared_ptr<const Piece> PiecePool::intern(Piece::Kind kind, Role role, std::string_view name,
                                               std::string_view text, uint64_t scope) {
  const uint64_t seed = scope + (static_cast<uint64_t>(kind) << 8U) + static_cast<uint64_t>(role);
  const uint64_t hash = quick_hash(bytes_of(text), quick_hash(bytes_of(name), seed));
  std::weak_ptr<const Piece>& known = pieces_[hash];
  if (auto piece = known.lock(); piece && piece->text == text && piece->name == name) return piece;
  const std::shared_ptr<const Piece> piece(
      new Piece{kind, role, std::string(name), std::string(text), hash, cut_into_chunks(text),
                find_image_tags(text).size()},
      [this](const Piece* old) {
        bytes_ -= bytes_of_piece(*old);
        pieces_.erase(old->hash);
        delete old;
      });
  bytes_ += bytes_of_piece(*piece);
  known = piece;
  return piece;
}

void locate_owner(const Conversation& conversation, const Slot& slot, Miss& miss) {
  miss.offset = 0;
  if (slot->is_tool()) {
    const std::string& path = conversation.tools[slot.owner].path;
    miss.area = Miss::Area::kTools;
    miss.path = path.substr(0, path.rfind(']') + 1);
  } else {
    miss.area = slot->is_dialogue() ? Miss::Area::kMessages : Miss::Area::kSystem;
    miss.path = conversation.messages[slot.owner].path;
  }
}

void locate(const Conversation& conversation, const Slot& slot, size_t at, Miss& miss) {
  locate_owner(conversation, slot, miss);
  if (slot->is_tool()) return;
  const Message& message = conversation.messages[slot.owner];
  std::string_view before = std::string_view(slot->text).substr(0, at);
  if (slot->kind == Piece::Kind::kReasoning) {
    miss.path = message.reasoning_path;
  } else if (slot->kind == Piece::Kind::kCall) {
    miss.path = message.tool_calls[slot.call].path;
  } else if (const auto next = std::ranges::upper_bound(message.sources, at, {}, &Source::offset);
             next != message.sources.begin()) {
    miss.path = std::prev(next)->path;
    miss.offset = std::prev(next)->skipped;
    before.remove_prefix(std::prev(next)->offset);
  }
  miss.offset += count_characters(before);
}

}  // namespace reprise::insight
