#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "cache/prefix_cache.h"
#include "cache/restore.h"
#include "engine/engine.h"
#include "runtime/blend.h"
#include "runtime/checkpoint_plan.h"
#include "runtime/job.h"
#include "runtime/sampler.h"

namespace reprise {

/// A job's way through the engine and the cache. The scheduler decides when it moves.
class Task {
 public:
  Task(Job job, Engine& engine, PrefixCache& cache, size_t context);

  /// The prompt, then what has been generated.
  TokenSpan tokens() const { return tokens_; }
  /// The last token is always computed, because the cache holds no logits.
  Prefix reusable() const { return {tokens().first(tokens_.size() - 1), space_}; }
  /// Whether it could resume from what `other`, which has started, computes.
  bool can_follow(const Task& other) const;
  /// What `match` found of its reusable tokens, less the pages that it may have to copy.
  PrefixCache::Match shared_part(const PrefixCache::Match& match) const;
  bool cancelled() const { return listener_->cancelled(); }
  bool ahead() const { return ahead_; }
  bool ended() const { return ended_; }
  size_t leased_pages() const;

  /// Asks the next tier for more than `match`, and returns true; unless there is none to be had.
  bool begin_restore(const PrefixCache::Match& match);
  bool restoring() const { return restore_ != nullptr; }
  /// Returns whether the restore has ended. Its pages are then the cache's to evict.
  bool advance_restore();
  /// It has to wait, so its pages may be on disk again by the time that it starts.
  void abandon_restore();

  /// Resumes from what `match` found of its reusable tokens.
  void start(const PrefixCache::Match& match);
  /// Gives up its place in the engine, and leaves what it has computed in the cache.
  void preempt();
  void end(Ending ending, std::string error = "");
  /// After `end`: leaves what it has computed in the cache, and tells the listener.
  void finish();

  // These are for a task that has started.

  bool decoding() const { return decoding_; }
  size_t computed() const { return computed_; }
  size_t pending() const { return tokens_.size() - computed_; }
  /// How many tokens its next slice may have.
  size_t longest_slice() const;
  /// Whether it will leave the cache able to resume at `position`, for a task that otherwise
  /// resumes at `otherwise`.
  bool promise(size_t position, size_t otherwise);

  /// While it decodes: guesses up to `most` tokens, for its next slice. Returns how many.
  size_t draft(size_t most);
  /// Its next `count` tokens. `logits` has room for one token's, and for each guess's.
  Slice slice(size_t count, std::span<float> logits);
  /// Takes in a slice that has been computed, and samples if that was the last token it had.
  void advance(const Slice& slice, double step_ms);

 private:
  std::optional<std::string> blend_space() const;
  size_t start_blend(const std::string& space);
  void settle_blend();
  void decode(const Slice& slice);
  void sample(std::span<float> logits);
  void save(size_t length, double checkpoint_demand);
  void release();

  Engine& engine_;
  PrefixCache& cache_;
  std::string space_;
  bool ahead_;
  std::optional<double> blend_share_;
  bool is_blended_ = false;  // Its lease is in a namespace of blended state.
  Tokens tokens_;
  size_t max_length_;
  Sampler sampler_;
  std::optional<CheckpointPlan> plan_;
  std::shared_ptr<Listener> listener_;
  Outcome outcome_;
  bool ended_ = false;

  std::unique_ptr<Restore> restore_;
  size_t asked_tiers_ = 0;
  // Where it could resume before it first asked each.
  size_t before_disk_ = SIZE_MAX;
  size_t before_remote_ = SIZE_MAX;
  size_t seen_in_tiers_ = 0;

  // With an engine that has a context, the lease may lag behind what is computed.
  std::unique_ptr<PrefixCache::Lease> lease_;
  std::unique_ptr<Sequence> sequence_;
  std::optional<Blend> blend_;
  Tokens draft_;  // Its pending token, then the guesses.
  size_t computed_ = 0;
  bool decoding_ = false;
};

}  // namespace reprise
