#include "insight/overlap.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"

namespace reprise::insight {
namespace {

using ChunkSet = std::unordered_set<uint32_t>;

bool are_alike(const Piece& a, const Piece& b) {
  return a.kind == b.kind && a.role == b.role;
}

// Unrelated texts are padded alike, with long runs of dots, dashes or spaces.
size_t unpadded_size(std::string_view text) {
  constexpr size_t kLongestRun = 8;
  size_t size = 0;
  for (size_t run = 0; const char c : text) {
    run = is_word_byte(c) ? 0 : run + 1;
    size += run <= kLongestRun ? 1 : 0;
  }
  return size;
}

void add_chunks(const Piece& piece, ChunkSet& chunks) {
  for (size_t start = 0; const Piece::Chunk& chunk : piece.chunks) {
    if (std::ranges::any_of(std::string_view(piece.text).substr(start, chunk.end - start),
                            is_word_byte))
      chunks.insert(chunk.hash);
    start = chunk.end;
  }
}

// The bytes from `from` on that lie in known chunks.
size_t known_bytes(const Piece& piece, const ChunkSet& known, size_t from) {
  size_t bytes = 0;
  for (size_t start = 0; const Piece::Chunk& chunk : piece.chunks) {
    if (chunk.end > from && known.contains(chunk.hash)) bytes += chunk.end - std::max(start, from);
    start = chunk.end;
  }
  return bytes;
}

size_t dialogue_weight(Outline outline) {
  size_t weight = 0;
  for (const Slot& slot : outline) weight += slot->is_dialogue() ? slot->weight() : 0;
  return weight;
}

}  // namespace

CommonStart common_start(Outline earlier, Outline later) {
  CommonStart start;
  for (; start.pieces < std::min(earlier.size(), later.size()); ++start.pieces) {
    const Piece& a = *earlier[start.pieces].piece;
    const Piece& b = *later[start.pieces].piece;
    if (a.hash != b.hash) {
      start.bytes += are_alike(a, b) && a.name == b.name ? common_prefix_size(a.text, b.text) : 0;
      break;
    }
    start.bytes += b.weight();
  }
  return start;
}

bool are_similar(const Piece& a, const Piece& b) {
  if (!are_alike(a, b) || a.name != b.name) return false;
  const size_t prefix = common_prefix_size(a.text, b.text);
  const size_t suffix = common_suffix_size(std::string_view(a.text).substr(prefix),
                                           std::string_view(b.text).substr(prefix));
  const std::string_view text = a.text;
  const size_t shorter = std::min(unpadded_size(a.text), unpadded_size(b.text));
  const size_t ends =
      unpadded_size(text.substr(0, prefix)) + unpadded_size(text.substr(text.size() - suffix));
  if (2 * ends > shorter) return true;
  ChunkSet chunks;
  add_chunks(a, chunks);
  return 2 * known_bytes(b, chunks, 0) > shorter;
}

Overlap overlap(Outline earlier, Outline later, size_t cached) {
  const size_t same = common_start(earlier, later).pieces;
  const size_t total = weight_of(later);
  size_t position = weight_of(later.first(same));
  const bool parts_in_dialogue = dialogue_weight(later.first(same)) > 0;
  earlier = earlier.subspan(same);
  later = later.subspan(same);
  if (earlier.empty() || later.empty()) return {position};

  std::unordered_set<uint64_t> before;
  std::unordered_set<uint64_t> after;
  for (const Slot& slot : later) after.insert(slot->hash);
  ChunkSet chunks;
  for (const Slot& slot : earlier) {
    before.insert(slot->hash);
    if (!after.contains(slot->hash)) add_chunks(*slot.piece, chunks);
  }

  Overlap result{position};
  size_t dialogue = 0;
  bool is_answered = false;
  for (const Slot& slot : later) {
    const size_t from = std::min(cached - std::min(cached, position), slot->weight());
    size_t whole = slot->weight();
    size_t beyond = whole - from;
    if (!before.contains(slot->hash)) {
      whole = known_bytes(*slot.piece, chunks, 0);
      beyond = known_bytes(*slot.piece, chunks, from);
    } else if (slot->is_dialogue()) {
      result.same_dialogue += whole;
    }
    if (&slot == later.data() && are_similar(*earlier[0].piece, *slot.piece)) {
      const size_t suffix = common_suffix_size(earlier[0]->text, slot->text);
      whole = std::max({whole, suffix, common_prefix_size(earlier[0]->text, slot->text)});
      beyond = std::max(beyond, std::min(suffix, slot->weight() - from));
    }
    result.repeated += beyond;
    result.shared += whole;
    dialogue += slot->is_dialogue() ? whole : 0;
    is_answered |=
        slot->role == Role::kAssistant && (slot.owner > later[0].owner || later[0]->is_tool());
    position += slot->weight();
  }

  // The later may have many times what the earlier had once.
  result.repeated = std::min(result.repeated, weight_of(earlier));

  constexpr size_t kMoreThanAPhrase = 128;
  const bool has_newest = earlier.back()->is_dialogue() && after.contains(earlier.back()->hash);
  result.has_newest = has_newest;
  result.has_all = has_newest && std::ranges::all_of(earlier, [&](const Slot& slot) {
                     return !slot->is_dialogue() || after.contains(slot->hash);
                   });
  const bool has_much = dialogue >= kMoreThanAPhrase &&
                        4 * dialogue >= std::min(dialogue_weight(earlier), dialogue_weight(later));
  const bool replaces_newest =
      earlier.size() == 1 && earlier[0]->is_dialogue() &&
      (parts_in_dialogue || are_similar(*earlier[0].piece, *later[0].piece));
  result.same_conversation = is_answered ? has_newest || has_much || replaces_newest
                                         : has_newest && 2 * result.shared >= total;
  return result;
}

}  // namespace reprise::insight
