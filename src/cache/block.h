// Pages that are not nodes of the tree: those of checkpoints and of sliding windows.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "base/tokens.h"
#include "cache/page_pool.h"

namespace reprise {

/// Pages that are taken together, and freed when the last checkpoint or lease lets go of them.
class Block {
 public:
  /// So many pages must be free.
  Block(PagePool& pool, size_t pages) : pool_(pool), pages_(pages) {
    for (PageId& page : pages_) page = pool.allocate();
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    for (PageId page : pages_) pool_.free(page);
  }

  PageTable pages() const { return pages_; }
  bool is_leased() const { return leases_ > 0; }

  /// As `PageStore::trim`, for a block of a window that no longer changes. It is done only once,
  /// since a tier may be reading the block after that.
  void trim(size_t tokens) {
    if (!is_trimmed_) pool_.store().trim(pages_, tokens, true);
    is_trimmed_ = true;
  }

 private:
  friend class LeasedBlock;

  PagePool& pool_;
  std::vector<PageId> pages_;
  size_t leases_ = 0;
  bool is_trimmed_ = false;
};

using SharedBlock = std::shared_ptr<Block>;

/// A running sequence's hold on a block, whose pages meanwhile count as leased.
class LeasedBlock {
 public:
  explicit LeasedBlock(SharedBlock block) : block_(std::move(block)) {
    if (block_->leases_++ == 0) block_->pool_.lease(pages().size());
  }
  LeasedBlock(LeasedBlock&&) = default;
  LeasedBlock& operator=(LeasedBlock&& other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~LeasedBlock() {
    if (block_ && --block_->leases_ == 0) block_->pool_.end_lease(pages().size());
  }

  PageTable pages() const { return block_->pages(); }
  const SharedBlock& shared() const { return block_; }

 private:
  SharedBlock block_;
};

}  // namespace reprise
