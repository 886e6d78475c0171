#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/blend_pass.h"
#include "engine/engine.h"

namespace reprise {

/// Non-prefix reuse: fills a sequence's pages from passages that were computed after other text. It
/// moves them into place and recomputes a share of their tokens, as CacheBlend does. It chooses
/// those by their deviation times the attention mass that the question gives them.
class Blend {
 public:
  /// `lease` is in the prompt's `blend_namespace`, and gets pages for all of it, which must be
  /// available.
  Blend(Engine& engine, PrefixCache& cache, PrefixCache::Lease& lease, Prefix prompt, double share);

  /// The tokens that were cached at their own positions.
  size_t prefix() const { return begin_; }
  size_t moved_tokens() const { return moved_.size(); }
  size_t recomputed_tokens() const { return recomputed_; }

  /// The pages are final up to here.
  size_t settled() const;
  /// How many tokens the next slice may have, or 0 once the blend is done.
  size_t pending() const { return positions_.size() - done_; }
  /// The result points into this object, and is valid until `advance`.
  Slice slice(TokenSpan prompt, PageTable pages, size_t count);
  void advance(size_t count);

 private:
  enum class Stage : uint8_t {
    /// The first layers of all tokens.
    kProbe,
    /// The tokens between the passages.
    kGaps,
    /// The prompt's last tokens, for their attention alone.
    kQuestion,
    /// The chosen tokens.
    kRepair,
  };

  void move_passages(Engine& engine, PrefixCache& cache, PrefixCache::Lease& lease, Prefix prompt);
  void enter(Stage stage);
  void choose();

  // The blended range, from the end of the exact prefix to that of the last passage.
  size_t begin_ = 0;
  size_t end_ = 0;
  // These three hold positions.
  std::vector<size_t> moved_;
  std::vector<size_t> gaps_;
  std::vector<size_t> positions_;  // The current stage's tokens, ascending.
  size_t done_ = 0;
  Stage stage_ = Stage::kProbe;
  size_t recomputed_ = 0;
  size_t question_tokens_ = 0;
  // By position.
  std::vector<float> deviations_;
  std::vector<float> attention_mass_;
  // What the slice under way points to.
  Tokens tokens_;
  BlendPass pass_;
};

}  // namespace reprise
