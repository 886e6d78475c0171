#include "engine/llama/residents.h"

#include <algorithm>
#include <utility>

namespace reprise::llama {

int32_t Residents::start(std::string_view space, std::vector<Cell> cells) {
  const auto unused = std::ranges::find_if(
      sequences_, [](const Resident& resident) { return !resident.running && !resident.idle; });
  for (const Cell& cell : cells) ++users_[cell.id];
  *unused = {std::string(space), std::move(cells), true};
  return static_cast<int32_t>(unused - sequences_.begin());
}

void Residents::append(int32_t sequence, TokenSpan tokens) {
  for (const Token token : tokens) {
    sequences_[static_cast<size_t>(sequence)].cells.push_back({token, next_cell_});
    users_[next_cell_++] = 1;
  }
}

void Residents::stop(int32_t sequence) {
  for (const Cell& cell : at(sequence).cells) {
    if (--users_[cell.id] == 0) users_.erase(cell.id);
  }
  Resident& resident = sequences_[static_cast<size_t>(sequence)];
  resident.running = false;
  resident.idle = true;
}

std::vector<int32_t> Residents::remove_idle() {
  std::vector<int32_t> removed;
  for (int32_t sequence = 0; Resident& resident : sequences_) {
    if (resident.idle) {
      resident = {};
      removed.push_back(sequence);
    }
    ++sequence;
  }
  return removed;
}

bool Residents::any_running() const {
  return std::ranges::any_of(sequences_, &Resident::running);
}

std::vector<Residents::Cell> Residents::cells(const Overlap& overlap) const {
  const Cell* first = at(overlap.sequence).cells.data();
  return {first, first + overlap.tokens};
}

Residents::Overlap Residents::closest(Prefix prefix, bool running) const {
  const TokenSpan tokens = prefix.tokens;
  Overlap best;
  for (int32_t sequence = 0; const Resident& resident : sequences_) {
    const auto end = std::ranges::mismatch(tokens, resident.cells, {}, {}, &Cell::token).in1;
    const auto shared = static_cast<size_t>(end - tokens.begin());
    if (resident.running == running && resident.space == prefix.space && shared > best.tokens)
      best = {sequence, shared};
    ++sequence;
  }
  return best;
}

}  // namespace reprise::llama
