// A prompt as a provider's cache sees it, with hashes in the place of its text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "chat/conversation.h"

namespace reprise {

struct PromptShape {
  /// A prefix, by a hash of all of it and of the settings that it depends on.
  struct Point {
    uint64_t key = 0;
    size_t bytes = 0;
  };

  /// A tool, a part of a message, or an item that has no parts.
  struct Block {
    Point end;
    /// Of itself alone.
    uint64_t hash = 0;
    /// As look-back counts: adjacent calls share one, and so do adjacent results.
    size_t position = 0;
    /// `kSystem` is for tools and the system prompt, and `kUser` for all later input.
    Role role = Role::kSystem;
    bool is_tool = false;
    bool can_mark = false;
    /// Of its marker, or 0.
    int64_t marked_seconds = 0;
  };

  size_t bytes() const { return blocks.empty() ? 0 : blocks.back().end.bytes; }

  uint64_t root = 0;
  std::vector<Block> blocks;
  /// Each block's end, and places within a long one.
  std::vector<Point> points;
  /// All the markers that the request has.
  size_t markers = 0;
  /// It has turned off a provider's own marker.
  bool is_explicit = false;
  /// The lifetime that it asks for, or 0.
  int64_t seconds = 0;
};

/// A marker to add.
struct PlannedMarker {
  size_t block = 0;
  int64_t seconds = 0;
};

}  // namespace reprise
