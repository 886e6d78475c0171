#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/native/kernels.h"

namespace reprise::native {

/// Chooses the positions of sparse attention, as `arch::IndexerSpec` says, and gathers them into
/// pages that the usual kernels attend to.
class Indexer {
 public:
  Indexer(const KvGroup& layout, const Kernels& kernels) : layout_(layout), kernels_(kernels) {}

  /// Does nothing unless `place` ends a block.
  void store(size_t layer, const PagePlace& place, const float* key) const;

  /// Gives `blocks` the best of those before `view.end` in ascending order, and then the one that
  /// is not whole, if any. Ties go to the earlier block.
  void choose(size_t layer, const KvGroup::View& view, const float* queries,
              std::vector<uint32_t>& blocks) const;

  /// Copies one head's keys and values of the `blocks` to the first positions of `to`.
  void gather(const HeadPages& from, std::span<const uint32_t> blocks, const HeadPages& to) const;

 private:
  uint16_t* keys_of(size_t layer, PageId page) const;

  const KvGroup& layout_;
  const Kernels& kernels_;
};

}  // namespace reprise::native
