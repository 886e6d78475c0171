// How much two requests have in common. Sizes are in the bytes of `Piece::weight`.
#pragma once

#include <cstddef>

#include "insight/outline.h"

namespace reprise::insight {

struct CommonStart {
  size_t pieces = 0;
  /// Those pieces' bytes, and the common start of the next piece.
  size_t bytes = 0;
};

CommonStart common_start(Outline earlier, Outline later);

struct Overlap {
  /// All that the later request has of the earlier.
  size_t shared = 0;
  /// The part of `shared` that is whole pieces of dialogue after the requests part.
  size_t same_dialogue = 0;
  /// What the later one has from byte `cached` on that the earlier had too.
  size_t repeated = 0;
  /// The later has the earlier's newest message, after they part.
  bool has_newest = false;
  /// The later has all of the earlier's dialogue.
  bool has_all = false;
  /// The requests are of one conversation, and do not only have text in common.
  bool same_conversation = false;
};

Overlap overlap(Outline earlier, Outline later, size_t cached);

/// Whether one piece is a version of the other.
bool are_similar(const Piece& a, const Piece& b);

}  // namespace reprise::insight
