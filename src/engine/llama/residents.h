#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/tokens.h"

namespace reprise::llama {

/// Which tokens each sequence has in a libllama context, and which cells they share. libllama keeps
/// the same books, but does not show them.
class Residents {
 public:
  struct Cell {
    Token token;
    uint64_t id;
  };

  /// The first `tokens` of a sequence.
  struct Overlap {
    int32_t sequence = 0;
    size_t tokens = 0;
  };

  explicit Residents(size_t sequences) : sequences_(sequences) {}

  /// Takes a sequence that is neither running nor idle. There must be one.
  int32_t start(std::string_view space, std::vector<Cell> cells);
  /// Gives a running sequence new cells.
  void append(int32_t sequence, TokenSpan tokens);
  /// Its cells stay, idle.
  void stop(int32_t sequence);
  /// Returns the sequences whose cells were idle.
  std::vector<int32_t> remove_idle();

  bool any_running() const;
  size_t running_cells() const { return users_.size(); }
  std::vector<Cell> cells(const Overlap& overlap) const;
  Overlap closest_running(Prefix prefix) const { return closest(prefix, true); }
  Overlap closest_idle(Prefix prefix) const { return closest(prefix, false); }

 private:
  struct Resident {
    std::string space;
    std::vector<Cell> cells;
    bool running = false;
    bool idle = false;
  };

  const Resident& at(int32_t sequence) const { return sequences_[static_cast<size_t>(sequence)]; }
  Overlap closest(Prefix prefix, bool running) const;

  std::vector<Resident> sequences_;
  std::unordered_map<uint64_t, size_t> users_;  // The running sequences that hold each cell.
  uint64_t next_cell_ = 0;
};

}  // namespace reprise::llama
