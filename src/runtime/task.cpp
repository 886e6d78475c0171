#include "runtime/task.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"

namespace reprise {

Task::Task(Job job, Engine& engine, PrefixCache& cache, size_t context)
    : engine_(engine),
      cache_(cache),
      owner_(job.owner),
      cache_namespace_(std::move(job.cache_namespace)),
      is_background_(job.is_background),
      tokens_(std::move(job.prompt)),
      max_length_(tokens_.size() + std::min(job.max_tokens, context - tokens_.size())),
      unscored_(job.scores_prompt ? tokens_.size() - 1 : 0),
      scoring_{.temperature = 0, .top_logprobs = job.sampling.top_logprobs},
      sampler_(std::move(job.sampling), tokens_, engine.info().vocabulary,
               std::move(job.constraint)),
      images_(std::move(job.images)),
      listener_(std::move(job.listener)),
      before_tiers_(cache.tiers().size(), SIZE_MAX) {
  if (!engine.info().checkpoint.needed() || !cache.reuses()) return;
  plan_.emplace(engine.info(), tokens_.size(), job.boundaries, job.max_tokens > 0);
  for (const size_t position : job.requested_checkpoints) plan_->add_fork(position, 0);
}

size_t Task::prefix_promised_to(const Task& follower, size_t cached) {
  if (decoding_ || follower.cache_namespace_ != cache_namespace_) return 0;
  // Prompts that share a long cached start mostly part right after it, so that is compared first.
  const TokenSpan wanted = follower.reusable().tokens;
  if (cached >= std::min(wanted.size(), tokens_.size()) || wanted[cached] != tokens_[cached])
    return 0;
  const size_t shared = common_prefix(wanted, tokens_);
  if (restore_) return shared >= cached + cache_.shape().tokens ? shared : 0;
  if (shared <= std::max(cached, computed_)) return 0;
  return !plan_ || plan_->add_fork(shared, cached) ? shared : 0;
}

bool Task::begin_restore(const PrefixCache::Match& match) {
  // The tiers were asked only for more than the pool had, which may have lost that meanwhile.
  if (match.tokens < std::exchange(asked_beyond_, match.tokens)) asked_tiers_ = 0;
  const size_t lacking = reusable().tokens.size() - match.tokens;
  while (lacking > 0 && asked_tiers_ < cache_.tiers().size()) {
    Tier& tier = *cache_.tiers()[asked_tiers_++];
    // Encoding an image takes longer than any tier.
    if (!images_.any_after(match.tokens) &&
        !tier.is_worth_asking(cache_.prefill_pace().ms() * static_cast<double>(lacking)))
      continue;
    size_t& before = before_tiers_[asked_tiers_ - 1];
    before = std::min(before, match.tokens);
    restore_ = std::make_unique<Restore>(cache_, tier, reusable(), owner_);
    return true;
  }
  return false;
}

void Task::advance_restore() {
  if (!restore_->advance()) return;
  matched_in_tiers_ = std::max(restore_->matched(), asked_tiers_ > 1 ? matched_in_tiers_ : 0);
  restore_.reset();
}

void Task::start(const PrefixCache::Match& match) {
  const Prefix prefix = reusable().first(match.tokens);
  const PrefixCache::State state = cache_.read(prefix);
  sequence_ = engine_.resume(prefix, state.pages, state.checkpoint);
  computed_ = match.tokens;
  const size_t cached = acquire(prefix);
  if (plan_) {
    plan_->add_fork(std::max(match.matched, matched_in_tiers_), computed_);
    lease_->set_turn(plan_->turn());
  }
  asked_tiers_ = 0;
  if (outcome_.preemptions > 0) return;
  outcome_.cached_tokens = cached;
  outcome_.matched_tokens = std::max(match.matched, matched_in_tiers_);
  outcome_.restored_tokens.resize(before_tiers_.size());
  for (size_t tier = before_tiers_.size(), rest = match.tokens; tier-- > 0;) {
    outcome_.restored_tokens[tier] = rest - std::min(rest, before_tiers_[tier]);
    rest -= outcome_.restored_tokens[tier];
  }
  listener_->on_start(outcome_);
}

size_t Task::acquire(Prefix cached) {
  using Purpose = PrefixCache::Purpose;
  lease_ =
      cache_.acquire(cached, is_background_ ? Purpose::kBackground : Purpose::kCompute, owner_);
  return cached.tokens.size();
}

void Task::preempt() {
  if (sequence_) save(computed_, 1);
  discard();
}

void Task::discard() {
  if (sequence_) ++outcome_.preemptions;
  release();
  decoding_ = false;
  // The task's pages may have left the pool again by the time that it resumes.
  asked_tiers_ = 0;
}

void Task::end(FinishReason finish_reason, std::string error) {
  outcome_.finish_reason = finish_reason;
  outcome_.error = std::move(error);
  ended_ = true;
}

void Task::finish() {
  try {
    if (lease_ && outcome_.finish_reason != FinishReason::kFailed) save(computed_, 1);
  } catch (const std::exception& error) {
    end(FinishReason::kFailed, error.what());
  }
  if (lease_ && cache_.reuses())
    outcome_.unsaved_tokens = computed_ - std::min(computed_, lease_->resumable_length());
  release();
  listener_->on_end(outcome_);
}

void Task::prepare_images() try {
  images_.prepare(computed_);
} catch (const std::exception& error) {
  fail(error);
}

size_t Task::longest_slice() const {
  const size_t most = std::min(
      {pending(), is_scoring() ? kMostScoredTokens : SIZE_MAX, images_.ready_until() - computed_});
  if (plan_ && !engine_.info().saves_past_checkpoints && !engine_.info().takes_snapshots)
    return std::min(most, plan_->next_after(computed_) - computed_);
  // Where rounding depends on the batch, the last token goes alone, as it does in a repeat.
  return engine_.info().has_context && pending() > 1 ? std::min(most, pending() - 1) : most;
}

// Drafts stay within the page, so they need no memory, and a rejected one is simply overwritten.
size_t Task::draft_room() const {
  const size_t page = cache_.shape().tokens;
  return std::min(page - 1 - (computed_ % page), max_length_ - tokens_.size() - 1);
}

void Task::set_draft(TokenSpan tokens) {
  draft_.assign(1, tokens_.back());
  draft_.insert(draft_.end(), tokens.begin(), tokens.end());
}

bool Task::can_draft() const {
  return engine_.can_draft(*sequence_, computed_);
}

Slice Task::slice_for_head(size_t ahead, TokenSpan token) {
  lease_->reserve(computed_ + 1);
  Slice slice{.sequence = sequence_.get(),
              .pages = lease_->pages(),
              .position = computed_ + ahead,
              .tokens = token,
              .outputs = 1};
  images_.fill(slice);
  return slice;
}

Slice Task::slice(size_t count) {
  if (!engine_.info().has_context) lease_->reserve(computed_ + count);
  plan_snapshots(computed_ + count);
  const bool has_draft = decoding_ && count > 1;
  const bool samples = count == pending() && tokens_.size() < max_length_;
  // The last token's logits score nothing. Outputs end a slice, so they are there all the same.
  const size_t end = computed_ + count;
  const size_t outputs = is_scoring() ? end - std::min(end, first_output()) : size_t{samples};
  Slice slice{.sequence = sequence_.get(),
              .pages = lease_->pages(),
              .position = computed_,
              .tokens = has_draft ? TokenSpan(draft_) : tokens().subspan(computed_, count),
              .preceding = tokens().first(computed_),
              .outputs = has_draft ? count : outputs,
              .draft_tokens = has_draft ? count - 1 : 0,
              .window_pages = lease_->window_pages()};
  images_.fill(slice);
  if (const size_t size = engine_.info().embedding_size; size > 0 && count == pending()) {
    outcome_.embedding.resize(size);
    slice.outputs = 1;
    slice.logits = outcome_.embedding;
  }
  return slice;
}

// Forks are wanted most, then the turn, then the other boundaries, and of those the last.
void Task::plan_snapshots(size_t end) {
  snapshots_.clear();
  wanted_snapshots_.clear();
  if (!plan_ || decoding_ || engine_.info().saves_past_checkpoints) return;
  for (size_t at = plan_->next_after(computed_); at < end; at = plan_->next_after(at))
    wanted_snapshots_.push_back(at);
  std::ranges::stable_sort(wanted_snapshots_, {}, [&](size_t at) {
    return std::pair(plan_->demand_at(at), at == plan_->turn());
  });
}

bool Task::add_snapshot(Slice& slice) {
  if (wanted_snapshots_.empty()) return false;
  const size_t at = wanted_snapshots_.back();
  wanted_snapshots_.pop_back();
  if (const PageTable pages = lease_->reserve_snapshot(at, plan_->demand_at(at)); !pages.empty())
    snapshots_.push_back({at, pages});
  slice.snapshots = snapshots_;
  return true;
}

// Each token is drawn exactly as it would be without speculative decoding.
std::vector<Draw> Task::next_draws(const Slice& slice, size_t first_row) try {
  std::vector<Draw> draws;
  const size_t used = scored_ + drawn_;
  if (ended_ || used == slice.outputs) return draws;
  for (size_t i = 0; i < std::min(unscored_, slice.outputs - used); ++i) {
    draws.push_back({.row = first_row + used + i,
                     .settings = &scoring_,
                     .forced = tokens_[first_output() + i + 1]});
  }
  if (!is_scoring() && tokens_.size() < max_length_ &&
      (drawn_ == 0 || tokens_.back() == draft_[drawn_]))
    draws.push_back(sampler_.next(first_row + used));
  return draws;
} catch (const std::exception& error) {
  fail(error);
  return {};
}

void Task::accept(const Draw& draw) try {
  if (ended_) return;
  if (is_scoring()) {
    listener_->on_prompt_token(Sampler::result_of(draw));
    --unscored_;
    ++scored_;
    return;
  }
  const Sample& next = sampler_.accept(draw);
  tokens_.push_back(next.chosen.token);
  ++drawn_;
  if (!listener_->on_token(next)) return end(FinishReason::kStopped);
  if (tokens_.size() == max_length_) end(FinishReason::kLength);
} catch (const std::exception& error) {
  fail(error);
}

// A grammar or an image that fails is the request's fault, and not the server's.
void Task::fail(const std::exception& error) {
  if (const auto* own = dynamic_cast<const RequestError*>(&error)) outcome_.fault = own->fault();
  end(FinishReason::kFailed, error.what());
}

void Task::advance(const Slice& slice, double step_ms) {
  const size_t drawn = std::exchange(drawn_, 0);
  scored_ = 0;
  if (!decoding_) {
    outcome_.computed_tokens += full_tokens(slice);
    outcome_.prefill_ms += step_ms;
    decoding_ = drawn > 0;
    advance_prefill(slice);
    return listener_->on_prefill(computed_);
  }
  if (drawn == 0) return;
  computed_ += drawn;
  outcome_.drafted_tokens += slice.tokens.size() - 1;
  outcome_.accepted_tokens += drawn - 1;
  // Copying a page out for every token would slow a reply down.
  if (!engine_.info().has_context || computed_ % cache_.shape().tokens == 0) save(computed_, 0);
}

void Task::advance_prefill(const Slice& slice) {
  computed_ += slice.tokens.size();
  for (size_t at = slice.position; at < computed_;) {
    at = plan_ ? std::min(plan_->next_after(at), computed_) : computed_;
    const bool is_kept = at == computed_ || engine_.info().saves_past_checkpoints ||
                         std::ranges::count(slice.snapshots, at, &Snapshot::length) > 0;
    save(at, plan_ && is_kept ? plan_->demand_at(at) : 0);
  }
  if (computed_ == max_length_) end(FinishReason::kLength);
}

// Brings the cache up to `length` computed tokens, as far as it has room.
void Task::save(size_t length, double checkpoint_demand) {
  if (engine_.info().has_context && !cache_.reuses()) return;
  const size_t begin = lease_->length();
  if (const size_t end = lease_->reachable(length); end > begin) {
    lease_->reserve(end);
    sequence_->save_pages(lease_->pages(), begin, end);
    lease_->commit(tokens().subspan(begin, end - begin));
  }
  if (plan_ && checkpoint_demand > 0 && lease_->length() == length) {
    lease_->add_checkpoint(checkpoint_demand, [&](PageTable pages) {
      return sequence_->save_checkpoint(pages, length);
    });
  }
}

void Task::release() {
  restore_.reset();
  sequence_.reset();
  lease_.reset();
  images_.release();
}

}  // namespace reprise
