#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <span>
#include <unordered_map>
#include <vector>

#include "cache/demand.h"
#include "cache/geometry.h"
#include "cache/page_node.h"
#include "cache/pins.h"

namespace reprise {

/// Chooses what a pool gives up: what has the least demand times cost, for each page that it takes.
/// Only idle leaves and checkpoints can go, and pinned ones go last.
class EvictionPolicy {
 public:
  EvictionPolicy(const Geometry& geometry, size_t capacity_pages);

  uint64_t now() const { return demand_.now(); }

  /// A page has become full, and has its key.
  void arrive(PageNode* page);
  /// A sequence has ended, and still holds these pages.
  void use(std::span<PageNode* const> path);
  /// A page is about to be destroyed. If it is full, it lingers as a ghost.
  void add_ghost(const PageNode* page);

  void add(PageNode* leaf);
  void remove(PageNode* node);
  void add(Checkpoint* checkpoint);
  void remove(const Checkpoint* checkpoint);

  const std::vector<Checkpoint*>& checkpoints() const { return checkpoints_; }

  const Pins& pins() const { return pins_; }
  void pin(const Pin& pin);
  void expire_pins(int64_t unix_now);

  /// A leaf or a checkpoint, or neither if there is nothing to give up.
  struct Victim {
    PageNode* leaf = nullptr;
    Checkpoint* checkpoint = nullptr;
    double worth = std::numeric_limits<double>::infinity();
  };

  /// With `spares_lent`, leaves that a tier has yet to copy go only before the pinned ones.
  Victim victim(bool spares_lent);
  Victim least_leaf(bool spares_lent);

  /// A checkpoint's worth for each page that it takes. A planned one has yet to take `new_pages`.
  double worth(const Checkpoint& checkpoint, size_t new_pages = 0);

 private:
  struct Ghost {
    PageUse mark;
    uint64_t serial;
  };

  bool inherit(PageNode* leaf);
  Victim least_checkpoint();
  void requeue_pinned();

  Geometry geometry_;
  Demand demand_;
  Pins pins_;
  std::array<PageNode::Queue, Demand::kKinds> leaves_;
  PageNode::Queue pinned_;  // Leaves that were found to be pinned when their turn came.
  std::vector<Checkpoint*> checkpoints_;
  // The least worth of any when they were last compared, and for how many more victims that holds.
  double least_checkpoint_worth_ = 0;
  size_t victims_until_scan_ = 0;

  size_t most_ghosts_;
  std::unordered_map<uint64_t, Ghost> ghosts_;  // By key.
  std::deque<uint64_t> ghost_keys_;             // The newest ghosts' keys, the oldest first.
  uint64_t ghost_serial_ = 0;
};

}  // namespace reprise
