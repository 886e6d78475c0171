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
#include "runtime/task_images.h"

namespace reprise {

/// One job's sequence, lease and sampler. The scheduler decides when it starts, steps and stops.
class Task {
 public:
  /// A step scores at most so many prompt tokens, since each takes a row of logits.
  static constexpr size_t kMostScoredTokens = 64;

  Task(Job job, Engine& engine, PrefixCache& cache, size_t context);
  virtual ~Task() = default;

  /// The prompt, then what has been generated.
  TokenSpan tokens() const { return tokens_; }
  Prefix sequence() const { return {tokens_, cache_namespace_}; }
  size_t generated() const { return sampler_.generated(); }
  const Sampler& sampler() const { return sampler_; }
  Owner owner() const { return owner_; }
  TokenSpan draft_text() const { return listener_->draft_text(); }
  /// A token whose logits are needed is always computed, because the cache holds none.
  Prefix reusable() const { return {tokens().first(first_output()), cache_namespace_}; }
  bool is_scoring() const { return unscored_ > 0; }
  /// The part of `match` whose pages the task would share, and not copy or compute. A `start` goes
  /// by the last answer, so the cache must not change in between.
  virtual PrefixCache::Match shared_part(const PrefixCache::Match& match) { return match; }
  bool is_background() const { return is_background_; }
  bool ended() const { return ended_; }
  /// The pages that the task holds while it restores or runs, and `Lease::shared_pages` of them.
  size_t leased_pages() const { return lease() != nullptr ? lease()->held_pages() : 0; }
  double shared_pages() const { return lease() != nullptr ? lease()->shared_pages() : 0; }
  /// The position up to which this active task will cache the prompt of `follower`, which otherwise
  /// resumes at `cached`. 0 if that is not worth waiting for.
  virtual size_t prefix_promised_to(const Task& follower, size_t cached);

  /// Asks the next tier for more than `match`. False if no tier is left to ask.
  bool begin_restore(const PrefixCache::Match& match);
  bool restoring() const { return restore_ != nullptr; }
  /// Once the restore has ended, its pages are the cache's to evict.
  void advance_restore();

  /// Resumes from what `match` found of its reusable tokens.
  void start(const PrefixCache::Match& match);
  /// Drops the restore or the sequence, and leaves what was computed in the cache.
  void preempt();
  /// As `preempt`, but saves nothing: a failed step has left the sequence in an unknown state.
  void discard();
  void end(FinishReason finish_reason, std::string error = "");
  /// After `end`: leaves what it has computed in the cache, and tells the listener.
  void finish();

  // The rest of the interface requires a task that has started.

  bool decoding() const { return decoding_; }
  size_t computed() const { return computed_; }
  size_t pending() const { return tokens_.size() - computed_; }
  /// Has the images encoded that it will soon need. It ends the task if one has failed.
  void prepare_images();
  const TaskImages& images() const { return images_; }
  /// How many tokens its next slice may have, which is none while it waits for an image.
  virtual size_t longest_slice() const;

  /// How many draft tokens a decoding task's next slice can have.
  size_t draft_room() const;
  bool can_draft() const;
  /// For `Engine::draft`: the `token` that is so many after the last one, within `draft_room`.
  Slice slice_for_head(size_t ahead, TokenSpan token);
  void set_draft(TokenSpan tokens);
  size_t draft_size() const { return draft_.size() - 1; }
  /// The task's next `count` tokens, with pages reserved for them. If it is decoding, all but the
  /// first are its draft's.
  virtual Slice slice(size_t count);
  /// How many of a slice's tokens count as computed, for usage and for the prefill speed.
  virtual size_t full_tokens(const Slice& slice) const { return slice.tokens.size(); }
  /// Adds a snapshot to `slice` for its most wanted remaining checkpoint, if pages are left for
  /// that. False if no checkpoint remains.
  bool add_snapshot(Slice& slice);
  /// Does the CPU's part of the next draw while the engine computes.
  void prepare_draw() { sampler_.prepare(); }
  /// The draws that the slice has logits for by now: of the prompt's tokens that are scored, or
  /// else of the next token. Logits start at `first_row`, and each accepted draft token adds a row.
  /// This and `accept` end the task if they fail.
  std::vector<Draw> next_draws(const Slice& slice, size_t first_row);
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
  size_t first_output() const { return tokens_.size() - 1 - unscored_; }
  void plan_snapshots(size_t end);
  void fail(const std::exception& error);
  void release();

  std::string cache_namespace_;
  bool is_background_;
  Tokens tokens_;
  size_t max_length_;
  size_t unscored_;  // The prompt's last tokens that are yet to be scored.
  Sampling scoring_;
  Sampler sampler_;
  TaskImages images_;
  std::optional<CheckpointPlan> plan_;
  std::shared_ptr<Listener> listener_;
  bool ended_ = false;

  std::unique_ptr<Restore> restore_;
  size_t asked_tiers_ = 0;
  size_t asked_beyond_ = 0;  // The pool's match when the task last asked a tier.
  // For each tier, the pool's match before the task first asked that tier.
  std::vector<size_t> before_tiers_;
  size_t matched_in_tiers_ = 0;

  std::unique_ptr<Sequence> sequence_;
  std::vector<size_t> wanted_snapshots_;  // Positions in the current slice, the most wanted last.
  std::vector<Snapshot> snapshots_;
  Tokens draft_{0};    // The pending token, then the draft tokens.
  size_t drawn_ = 0;   // Tokens sampled from the current slice.
  size_t scored_ = 0;  // Prompt tokens scored from it.
  bool decoding_ = false;
};

}  // namespace reprise
