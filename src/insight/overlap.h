// How much two requests have in common. Sizes are in the bytes of `Piece::weight`.
#pragma once

#include <cstddef>

#include "insight/outline.h"

namespace reprise::insight {

struct CommonStart {
  size_t pieces = 0;
  /// With the start of the next piece.
  size_t bytes = 0;
};

CommonStart common_start(Outline earlier, Outline later);

struct Overlap {
  /// All that the later one has of the earlier.
  size_t shared = 0;
  /// That of it which is whole pieces of dialogue, after they part.
  size_t same_dialogue = 0;
  /// What the later one has from byte `cached` on that the earlier had too.
  size_t repeated = 0;
  /// The later has the earlier's newest message, after they part.
  bool has_newest = false;
  /// It has all of its dialogue, too.
  bool has_all = false;
  /// They are one conversation, and do not only have text in common.
  bool same_conversation = false;
};

Overlap overlap(Outline earlier, Outline later, size_t cached);

/// Whether one is a version of the other.
bool are_similar(const Piece& a, const Piece& b);

}  // namespace reprise::insight
