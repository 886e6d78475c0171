#pragma once

#include <optional>

#include "runtime/blend/blend.h"
#include "runtime/task.h"

namespace reprise {

/// The task of a job that allows non-prefix reuse. If the cache has enough passages of its prompt,
/// a `Blend` replaces the prefill up to the last of them. Otherwise it runs as any task does.
class BlendTask final : public Task {
 public:
  /// `share` is `Job::blend`, and the engine must have `EngineInfo::blends`.
  BlendTask(double share, Job job, Engine& engine, PrefixCache& cache, size_t context)
      : Task(std::move(job), engine, cache, context), share_(share) {}

  PrefixCache::Match shared_part(const PrefixCache::Match& match) const override;
  size_t prefix_promised_to(const Task& follower, size_t cached) override;
  size_t longest_slice() const override {
    return blend_ ? blend_->pending() : Task::longest_slice();
  }
  Slice slice(size_t count) override;
  size_t full_tokens(const Slice& slice) const override;

 private:
  size_t acquire(Prefix cached) override;
  void advance_prefill(const Slice& slice) override;
  void commit_settled();
  Prefix prompt() const { return {tokens(), reusable().cache_namespace}; }

  double share_;
  bool is_blended_ = false;     // The last start leased pages in a namespace of blended state.
  std::optional<Blend> blend_;  // Set until the passages are repaired.
};

}  // namespace reprise
