#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/prefix_cache.h"
#include "cache/restore.h"
#include "engine/engine.h"
#include "runtime/checkpoint_plan.h"
#include "runtime/job.h"
#include "runtime/sampler.h"

namespace reprise {

/// A job's way through the engine and the cache. The scheduler decides when it moves.
class Task {
 public:
  Task(Job job, Engine& engine, PrefixCache& cache, size_t context);
  virtual ~Task() = default;

  /// The prompt, then what has been generated.
  TokenSpan tokens() const { return tokens_; }
  /// The last token is always computed, because the cache holds no logits.
  Prefix reusable() const { return {tokens().first(tokens_.size() - 1), cache_namespace_}; }
  /// What `match` found of its reusable tokens, less the pages that it may have to copy.
  virtual PrefixCache::Match shared_part(const PrefixCache::Match& match) const { return match; }
  bool ahead() const { return ahead_; }
  bool ended() const { return ended_; }
  /// The pages that it holds while it restores or runs, and `Lease::shared_pages` of them.
  size_t leased_pages() const { return lease() != nullptr ? lease()->held_pages() : 0; }
  double shared_pages() const { return lease() != nullptr ? lease()->shared_pages() : 0; }
  /// While it restores or runs: the position up to which it will leave the cache able to resume
  /// `follower`, which otherwise resumes at `cached`. 0 if that is not worth waiting for.
  virtual size_t promise_to(const Task& follower, size_t cached);

  /// Asks the next tier for more than `match`, and returns true; unless there is none to be had.
  bool begin_restore(const PrefixCache::Match& match);
  bool restoring() const { return restore_ != nullptr; }
  /// Once the restore has ended, its pages are the cache's to evict.
  void advance_restore();

  /// Resumes from what `match` found of its reusable tokens.
  void start(const PrefixCache::Match& match);
  /// Gives up its restore or its sequence, and leaves what it has computed in the cache.
  void preempt();
  /// As `preempt`, but saves nothing: a failed step has left the sequence in an unknown state.
  void discard();
  void end(Ending ending, std::string error = "");
  /// After `end`: leaves what it has computed in the cache, and tells the listener.
  void finish();

  // These are for a task that has started.

  bool decoding() const { return decoding_; }
  size_t computed() const { return computed_; }
  size_t pending() const { return tokens_.size() - computed_; }
  /// How many tokens its next slice may have.
  virtual size_t longest_slice() const;

  /// While it decodes: guesses up to `most` tokens, for its next slice. Returns how many.
  size_t draft(size_t most);
  /// Its next `count` tokens.
  virtual Slice slice(size_t count);
  /// How many of a slice's tokens count as computed, for usage and for the prefill speed.
  virtual size_t full_tokens(const Slice& slice) const { return slice.tokens.size(); }
  /// Has the step save the most wanted of the checkpoints within `slice` that it has not yet tried
  /// to, if pages are left for that. False if there was none.
  bool add_snapshot(Slice& slice);
  /// While the engine computes a slice that has outputs.
  void prepare_draw() { sampler_.prepare(); }
  /// Once it has: the draw of its next token, if the slice has logits for one, from `first_row` on.
  /// A right guess has them for the token after it. These two end the task if they fail.
  std::optional<Draw> next_draw(const Slice& slice, size_t first_row);
  void accept(const Draw& draw);
  /// After the draws, takes in what the slice has computed.
  void advance(const Slice& slice, double step_ms);

 protected:
  /// Sets `lease_` for a start after `cached`. Returns how many tokens need no computing.
  virtual size_t acquire(Prefix cached);
  virtual void advance_prefill(const Slice& slice);
  void save(size_t length, double checkpoint_demand);

  Engine& engine_;
  PrefixCache& cache_;
  Owner owner_;
  Outcome outcome_;
  // With an engine that has a context, the lease may lag behind what is computed.
  std::unique_ptr<PrefixCache::Lease> lease_;
  size_t computed_ = 0;

 private:
  const PrefixCache::Lease* lease() const { return restore_ ? &restore_->lease() : lease_.get(); }
  void plan_snapshots(size_t end);
  void fail(const std::exception& error);
  void release();

  std::string cache_namespace_;
  bool ahead_;
  Tokens tokens_;
  size_t max_length_;
  Sampler sampler_;
  std::optional<CheckpointPlan> plan_;
  std::shared_ptr<Listener> listener_;
  bool ended_ = false;

  std::unique_ptr<Restore> restore_;
  size_t asked_tiers_ = 0;
  size_t asked_beyond_ = 0;  // Where the pool could resume it when it last asked.
  // Where it could resume before it first asked each tier.
  std::vector<size_t> before_tiers_;
  size_t seen_in_tiers_ = 0;

  std::unique_ptr<Sequence> sequence_;
  std::vector<size_t> wanted_snapshots_;  // Of the slice under way, the most wanted last.
  std::vector<Snapshot> snapshots_;
  Tokens draft_;      // Its pending token, then the guesses.
  size_t drawn_ = 0;  // From the slice that is under way.
  bool decoding_ = false;
};

}  // namespace reprise
