#include "runtime/blend/blend_task.h"

#include "runtime/blend/sources.h"

namespace reprise {

PrefixCache::Match BlendTask::shared_part(const PrefixCache::Match& match) const {
  const std::optional<std::string> name = blend_namespace(cache_, prompt(), share_);
  return name ? cache_.match({reusable().tokens, *name}) : match;
}

// Blended pages serve only a job with the same share that repeats or continues this prompt.
size_t BlendTask::prefix_promised_to(const Task& follower, size_t cached) {
  const auto* other = dynamic_cast<const BlendTask*>(&follower);
  if (is_blended_ && !restoring() &&
      (other == nullptr || other->share_ != share_ || !starts_with(other->tokens(), tokens())))
    return 0;
  return Task::prefix_promised_to(follower, cached);
}

Slice BlendTask::slice(size_t count) {
  return blend_ ? blend_->slice(tokens(), lease_->pages(), count) : Task::slice(count);
}

size_t BlendTask::full_tokens(const Slice& slice) const {
  return slice.blend == nullptr || slice.blend->deviations.empty() ? slice.tokens.size() : 0;
}

size_t BlendTask::acquire(Prefix cached) {
  blend_.reset();
  const std::optional<std::string> name = blend_namespace(cache_, prompt(), share_);
  is_blended_ = name.has_value();
  if (!name) return Task::acquire(cached);
  lease_ = cache_.acquire({reusable().tokens, *name}, PrefixCache::Purpose::kBlend, owner_);
  const Blend& blend = blend_.emplace(engine_, cache_, *lease_, prompt(), share_);
  if (!outcome_.blended)
    outcome_.blended = {blend.moved_tokens(), blend.recomputed_tokens(), share_ == 1};
  const size_t reused = blend.prefix() + blend.moved_tokens() - blend.recomputed_tokens();
  commit_settled();
  return reused;
}

void BlendTask::advance_prefill(const Slice& slice) {
  if (!blend_) return Task::advance_prefill(slice);
  blend_->advance(slice.tokens.size());
  commit_settled();
}

void BlendTask::commit_settled() {
  computed_ = blend_->settled();
  save(computed_, 0);
  if (blend_->pending() == 0) blend_.reset();
}

}  // namespace reprise
