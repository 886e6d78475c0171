#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/native/indexer.h"
#include "engine/native/kernels.h"
#include "engine/native/rows.h"
#include "engine/native/thread_pool.h"

namespace reprise::native {

/// Shares a step's attention out among threads.
///
/// A token's result is always its segments merged from first to last. In a prefill, one task runs
/// through all segments for a group of tokens. When decoding there are too few tokens for that, so
/// each segment is a task, and the merging follows. Such a task takes all the tokens whose
/// sequences share the segment's pages, so a common prefix is read once.
///
/// Sparse attention gathers a token's positions, and goes on as if those were all its sequence had.
class Attention {
 public:
  struct View : KvGroup::View {
    /// Where the sequence ends. `end` is less if the token attends to only some positions.
    size_t length = end;

    bool is_gathered() const { return end < length; }
    size_t first_segment() const { return begin / kSegmentTokens; }
    size_t end_segment() const { return ceil_div(end, kSegmentTokens); }
  };

  Attention(const KvGroup& layout, const Kernels& kernels, ThreadPool& pool);

  /// Divides the work for these tokens, of which a sequence's stand together and in order.
  void plan(std::vector<View> views);

  /// Writes one token's keys and values, for all KV heads, into its page.
  void store(size_t layer, const PagePlace& place, const float* keys, const float* values) const;

  void store_index(size_t layer, const PagePlace& place, const float* key) const {
    indexer_.store(layer, place, key);
  }
  /// Chooses a token's positions, if attention is sparse. Tokens may choose in parallel.
  void choose(size_t layer, size_t token, const float* index_queries);

  /// Scales and rounds one token's queries, for all heads, as `run` needs them.
  void scale(float* queries, const arch::Scoring& scoring, size_t position) const;

  /// Attends with each token's row of scaled `queries`.
  void run(size_t layer, const Rows& queries);

  /// After `run`, writes a token's result for all heads. Tokens may be collected in parallel.
  /// `sinks` is empty, or has a score for each head.
  void collect(size_t token, std::span<const float> sinks, float* out);

  /// After `collect`, adds some tokens of one sequence to `BlendPass::attention_mass`.
  void add_mass(size_t layer, const Rows& queries, size_t first_token, size_t tokens,
                std::span<float> mass);

 private:
  struct Task {
    size_t first_member;
    size_t tokens;
    /// Query heads, all of one KV head.
    size_t first_head;
    size_t heads;
    size_t first_segment;
    size_t end_segment;
  };

  // A token has `count` partial results for each head, which `run` merges.
  struct Slots {
    size_t first;
    size_t count;
  };

  void add_tasks(const auto& tokens, size_t first_segment, size_t end_segment);
  void divide_heads();
  void merge_slots();
  void plan_segments(std::vector<size_t> tokens);
  PageTable pages_of_segment(size_t token, size_t segment) const;
  AttentionSegment open_segment(size_t layer, size_t kv_head, size_t segment, size_t token,
                                size_t thread);
  void run_task(const Task& task, size_t layer, const Rows& queries, size_t thread);
  float* partial(size_t token, size_t head, size_t slot);

  const KvGroup& layout_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  size_t group_;
  size_t partial_size_;
  size_t task_tokens_;
  Indexer indexer_;
  std::vector<std::vector<uint32_t>> chosen_;  // The blocks of each token.
  std::vector<View> views_;
  std::vector<Task> tasks_;
  std::vector<size_t> members_;  // Each task has a run of these tokens, in order of position.
  std::vector<Slots> slots_;
  std::vector<size_t> unmerged_;  // The tokens that have several.
  hwy::AlignedVector<float> partials_;
  // For each thread.
  Rows scratch_;
  Rows copied_;  // A segment's gathered pages, or its keys as values.
  std::vector<std::vector<PageId>> copied_pages_;
  std::vector<std::vector<AttentionRow>> rows_;
};

}  // namespace reprise::native
