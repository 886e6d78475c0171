#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace reprise::llama {

/// A sequence's cells, as libllama saves them.
using State = std::span<const uint8_t>;

/// Where each cell's bytes lie in a `State`, so that one can be split into pages or joined from
/// them. A state is a frame of constant bytes around arrays with an element for each cell: their
/// positions, and each layer's keys and values. That format is private to libllama.
class StateLayout {
 public:
  /// Learns it from the states of position 0, of position 1, and of both. Empty unless the layout
  /// accounts for every byte of the three, and finds cells in them.
  static std::optional<StateLayout> learn(State first, State second, State both);

  size_t bytes(size_t cells) const { return frame_.size() + (cells * cell_bytes_); }

  /// Writes all but the arrays of a state of so many cells.
  void write_frame(uint8_t* target, size_t cells) const;
  /// `target` is the state of the positions from `begin` to `end`, in order. Copies into it those
  /// that `source` has, in whatever order, and returns how many that are.
  size_t copy_cells(State source, uint8_t* target, size_t begin, size_t end) const;

 private:
  struct Array {
    size_t frame_bytes = 0;  // Of the frame before this array.
    size_t cell_bytes = 0;   // In the arrays before it.
    size_t width = 0;
    /// The cells' count precedes it, and each element starts with a position. The arrays that
    /// follow have their cells in its order.
    bool has_positions = false;

    size_t offset(size_t cells) const { return frame_bytes + (cells * cell_bytes); }
  };

  std::vector<uint8_t> frame_;
  std::vector<Array> arrays_;
  size_t cell_bytes_ = 0;
};

}  // namespace reprise::llama
