#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/tokens.h"

namespace reprise::llama {

/// Which tokens each sequence has in a libllama context, and in which cells. libllama keeps the
/// same books, but does not show them. It gives a new token the first free cell.
class Residents {
 public:
  /// The first `tokens` of a sequence.
  struct Overlap {
    int32_t sequence = 0;
    size_t tokens = 0;
  };

  Residents(size_t sequences, size_t page_tokens)
      : sequences_(sequences), page_tokens_(page_tokens) {}

  /// Starts a sequence on the cells of `source`. There must be an unused one.
  int32_t start(std::string_view cache_namespace, const Overlap& source);
  /// Makes an idle sequence run again.
  void restart(int32_t sequence);
  /// Gives a running sequence new cells.
  void append(int32_t sequence, TokenSpan tokens);
  void truncate(int32_t sequence, size_t length);
  /// Frees a running sequence's cells from `begin` on, and gives it new ones for them.
  void reload(int32_t sequence, size_t begin);
  /// Notes that the sequence has saved or loaded those of `pages` that hold a range.
  void note_pages(int32_t sequence, PageTable pages, size_t begin, size_t end);
  /// Makes a sequence idle. Its cells stay.
  void stop(int32_t sequence);
  /// Frees an idle sequence's cells.
  void remove(int32_t sequence);

  bool any_running() const;
  bool any_unused() const;
  std::vector<int32_t> idle() const;
  size_t used_cells() const { return used_cells_; }
  size_t running_cells() const { return running_cells_; }
  size_t length(int32_t sequence) const { return at(sequence).tokens.size(); }
  bool has_pages(int32_t sequence) const { return !at(sequence).pages.empty(); }

  Overlap closest_running(Prefix prefix) const;
  /// `pages` are the cache's for the prefix.
  Overlap closest_idle(Prefix prefix, PageTable pages) const;
  /// Whether `tokens` are a later turn of the sequence: they keep all of it but perhaps its reply.
  bool is_continued_by(int32_t sequence, TokenSpan tokens) const;
  /// Whether the sequence holds the very cells of `other`.
  bool holds(int32_t sequence, const Overlap& other) const;
  /// The idle sequence whose loss costs least, other than `spared`.
  std::optional<int32_t> least_useful(std::optional<int32_t> spared = {}) const;

  /// How many of its first tokens lie where they would in an otherwise empty context.
  size_t tokens_in_place(int32_t sequence) const;
  /// How many of its first tokens lie in order, and before any free cell.
  size_t tokens_in_order(int32_t sequence) const;
  /// Into how many stretches of neighbouring cells a range falls.
  size_t runs(int32_t sequence, size_t begin, size_t end) const;

 private:
  enum class Status : uint8_t { kUnused, kRunning, kIdle };
  struct Resident {
    Status status = Status::kUnused;
    std::string cache_namespace;
    Tokens tokens;
    std::vector<uint32_t> cells;
    std::vector<PageId> pages;  // The pages that it was saved to or loaded from.
    size_t reply_tokens = 0;    // So many of its last tokens came one at a time.
    uint64_t stopped_at = 0;
  };
  // How many sequences hold a cell, and how many of those run.
  struct Holders {
    uint16_t all = 0;
    uint16_t running = 0;
  };

  Resident& at(int32_t sequence) { return sequences_[static_cast<size_t>(sequence)]; }
  const Resident& at(int32_t sequence) const { return sequences_[static_cast<size_t>(sequence)]; }
  void add_cells(Resident& resident);
  void release_cells(Resident& resident, size_t begin);

  std::vector<Resident> sequences_;
  size_t page_tokens_;
  std::vector<Holders> holders_;
  uint32_t first_free_ = 0;
  size_t used_cells_ = 0;
  size_t running_cells_ = 0;
  uint64_t stops_ = 0;
};

}  // namespace reprise::llama
