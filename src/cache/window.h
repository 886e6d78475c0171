#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <utility>
#include <vector>

#include "cache/block.h"

namespace reprise {

/// The blocks that a sequence's sliding-window layers still read or are about to write. Blocks are
/// numbered from the sequence's start.
class Window {
 public:
  explicit Window(size_t block_pages, size_t first = 0)
      : block_pages_(block_pages), first_(first), pages_(first * block_pages) {}

  size_t end() const { return first_ + blocks_.size(); }
  const LeasedBlock& operator[](size_t number) const { return blocks_[number - first_]; }
  /// As `Slice::window_pages`.
  PageTable pages() const { return pages_; }
  size_t held_pages() const { return blocks_.size() * block_pages_; }

  void push(LeasedBlock block) {
    pages_.insert(pages_.end(), block.pages().begin(), block.pages().end());
    blocks_.push_back(std::move(block));
  }

  void replace_last(LeasedBlock block) {
    std::ranges::copy_backward(block.pages(), pages_.end());
    blocks_.back() = std::move(block);
  }

  /// Lets go of the blocks before `first`.
  void slide_to(size_t first) {
    for (; first_ < first && !blocks_.empty(); ++first_) {
      std::fill_n(&pages_[first_ * block_pages_], block_pages_, nullptr);
      blocks_.pop_front();
    }
  }

 private:
  size_t block_pages_;
  size_t first_;
  std::deque<LeasedBlock> blocks_;
  std::vector<std::byte*> pages_;
};

}  // namespace reprise
