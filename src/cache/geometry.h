#pragma once

#include <cstddef>

#include "base/tokens.h"

namespace reprise {

/// All that the cache knows of a model.
struct Geometry {
  PageShape page;
  CheckpointShape checkpoint;
  /// A token costs about a pass over the weights, and one over the pages before it.
  size_t weight_bytes = 0;

  size_t checkpoint_pages(size_t position) const {
    return ceil_div(checkpoint.bytes_at(position), page.bytes);
  }
  size_t most_checkpoint_pages() const { return ceil_div(checkpoint.most_bytes(), page.bytes); }
  /// Those of a checkpoint's pages that are not in blocks of its window.
  size_t own_pages(size_t position) const {
    return checkpoint_pages(position) - (checkpoint.blocks_at(position) * checkpoint.block_pages);
  }

  /// What a page of `tokens` that ends at `position` costs to compute again, from 0 to 2. Attention
  /// makes a deep one dearer.
  double page_cost(size_t tokens, size_t position) const {
    // Without the page, a checkpoint within it is lost, however few its tokens are.
    const double share =
        checkpoint.needed() ? 1 : static_cast<double>(tokens) / static_cast<double>(page.tokens);
    const auto attended = static_cast<double>(page.pages_for(position) * page.bytes);
    return share * (1 + (attended / (attended + static_cast<double>(weight_bytes))));
  }
};

}  // namespace reprise
