// A request to the scheduler, and the results that it reports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/owner.h"
#include "base/prompt_image.h"
#include "base/sampling.h"
#include "runtime/constraint.h"

namespace reprise {

enum class FinishReason : uint8_t {
  kStopped,    ///< `Listener::on_token` returned false.
  kLength,     ///< `max_tokens` or the context is used up.
  kCancelled,  ///< By the listener, or because the server stops.
  kFailed,
};

/// How much of a job's prompt came from non-prefix reuse.
struct Blended {
  /// Tokens that came from other positions, and those of them that were computed again.
  size_t moved_tokens = 0;
  size_t recomputed_tokens = 0;
  /// All moved tokens were recomputed, also in the blended pages that this job continues.
  bool is_exact = false;
};

struct Outcome {
  FinishReason finish_reason = FinishReason::kStopped;
  /// Prompt tokens that the cache had when the job first ran.
  size_t cached_tokens = 0;
  /// The length of the prompt's prefix that had pages, which may exceed the last checkpoint.
  size_t matched_tokens = 0;
  /// How many cached tokens came from each of `PrefixCache::tiers`. Empty if the job never ran.
  std::vector<size_t> restored_tokens;
  /// Prompt tokens computed, and any token computed again after a preemption.
  size_t computed_tokens = 0;
  /// The engine's time in the steps that computed `computed_tokens`.
  double prefill_ms = 0;
  /// Speculative decoding: the draft tokens that were verified, and those that were accepted.
  size_t drafted_tokens = 0;
  size_t accepted_tokens = 0;
  std::optional<Blended> blended;
  size_t preemptions = 0;
  /// The job's last tokens, for which the cache had no room.
  size_t unsaved_tokens = 0;
  /// For a model that embeds, its state after the prompt.
  std::vector<float> embedding;
  std::string error;
  Fault fault = Fault::kInternal;
};

/// Is told of a job's progress on the scheduler's thread, so it must be quick and must not throw.
class Listener {
 public:
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() = default;

  /// Called once, if the job ever runs, with what the cache had of its prompt.
  virtual void on_start(const Outcome& /*so_far*/) {}
  /// Called after each step of a prefill, with the length that has been reached.
  virtual void on_prefill(size_t /*computed*/) {}
  /// For a job that `scores_prompt`: called for each of the prompt's tokens but the first.
  virtual void on_prompt_token(const Sample& /*sample*/) {}
  /// Returns whether to go on.
  virtual bool on_token(const Sample& sample) = 0;
  /// Called once, last of all, when the job's pages are already in the cache.
  virtual void on_end(const Outcome& outcome) = 0;
  /// Tokens that the reply may copy, beside its prompt's. Once there are any, they stay the same.
  virtual TokenSpan draft_text() const { return {}; }

  /// From any thread. The job ends before the next step, and what it has computed stays cached.
  void cancel() { cancellation_.request_stop(); }
  bool cancelled() const { return cancellation_.stop_requested(); }
  std::stop_token cancellation() const { return cancellation_.get_token(); }

 private:
  std::stop_source cancellation_;
};

struct Job {
  /// Not empty, within the vocabulary but for its `images`, and no longer than the context.
  Tokens prompt;
  Sampling sampling;
  /// Clamped to what the context leaves. With 0, the prompt is computed and cached only. It
  /// must be 0 for a model that embeds.
  size_t max_tokens = 0;
  std::shared_ptr<Listener> listener;
  /// Where the prompt's messages begin, in ascending order. Later prompts tend to leave it there.
  std::vector<size_t> boundaries;
  /// Identifies the request. Its jobs together take at most half of the engine's slots.
  const void* request = nullptr;
  /// Jobs in different namespaces share no state.
  std::string cache_namespace;
  /// The positions at which the client has asked for checkpoints.
  std::vector<size_t> requested_checkpoints;
  /// The grammar that the reply must follow, or null. No other job may use it.
  std::shared_ptr<Constraint> constraint;
  /// A background job prefills for a request that may come, and runs only while there is no other
  /// job. Newer ones may cancel it.
  bool is_background = false;
  /// If set, allows non-prefix reuse, and is the share of the reused tokens to recompute.
  std::optional<double> recompute_ratio;
  /// The prompt's tokens get log-probabilities as `sampling` asks. The cache holds no logits, so
  /// all of them are computed.
  bool scores_prompt = false;
  /// Tenants get equal shares of the engine and of the queue.
  std::string tenant;
  /// The owner of the pages that the job leaves in the cache.
  Owner owner = Owner::kListed;
  /// In ascending order. A job that has any is not blended.
  std::vector<PromptImage> images;
};

}  // namespace reprise
