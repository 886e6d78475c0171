#include "runtime/blend/blend_task.h"

#include "runtime/blend/blend.h"
#include "runtime/blend/sources.h"

namespace reprise {
namespace {

class BlendTask final : public Task {
 public:
  BlendTask(double share, Job job, Engine& engine, PrefixCache& cache, size_t context)
      : Task(std::move(job), engine, cache, context), share_(share) {}

  PrefixCache::Match shared_part(const PrefixCache::Match& match) override {
    blend_namespace_ = blend_namespace(cache_, prompt(), share_);
    return blend_namespace_ ? cache_.match({reusable().tokens, *blend_namespace_}) : match;
  }

  // Blended pages serve only a job with the same share that repeats or continues this prompt.
  size_t prefix_promised_to(const Task& follower, size_t cached) override {
    const auto* other = dynamic_cast<const BlendTask*>(&follower);
    if (blend_namespace_ && !restoring() &&
        (other == nullptr || other->share_ != share_ || !starts_with(other->tokens(), tokens())))
      return 0;
    return Task::prefix_promised_to(follower, cached);
  }

  size_t longest_slice() const override {
    return blend_ ? blend_->pending() : Task::longest_slice();
  }
  Slice slice(size_t count) override {
    return blend_ ? blend_->slice(tokens(), lease_->pages(), count) : Task::slice(count);
  }
  size_t full_tokens(const Slice& slice) const override {
    return slice.blend == nullptr || slice.blend->deviations.empty() ? slice.tokens.size() : 0;
  }

 private:
  Prefix prompt() const { return {tokens(), reusable().cache_namespace}; }

  size_t acquire(Prefix cached) override {
    blend_.reset();
    if (!blend_namespace_) return Task::acquire(cached);
    lease_ = cache_.acquire({reusable().tokens, *blend_namespace_}, PrefixCache::Purpose::kBlend,
                            owner_);
    const Blend& blend = blend_.emplace(engine_, cache_, *lease_, prompt(), share_);
    if (!outcome_.blended)
      outcome_.blended = {blend.moved_tokens(), blend.recomputed_tokens(), share_ == 1};
    const size_t reused = blend.prefix() + blend.moved_tokens() - blend.recomputed_tokens();
    commit_settled();
    return reused;
  }

  void advance_prefill(const Slice& slice) override {
    if (!blend_) return Task::advance_prefill(slice);
    blend_->advance(slice.tokens.size());
    commit_settled();
  }

  void commit_settled() {
    computed_ = blend_->settled();
    save(computed_, 0);
    if (blend_->pending() == 0) blend_.reset();
  }

  double share_;
  std::optional<std::string> blend_namespace_;  // Of its lease, if that has blended state.
  std::optional<Blend> blend_;                  // Set until the passages are repaired.
};

}  // namespace

std::unique_ptr<Task> make_blend_task(Job job, Engine& engine, PrefixCache& cache, size_t context) {
  const double share = *job.recompute_ratio;
  return std::make_unique<BlendTask>(share, std::move(job), engine, cache, context);
}

}  // namespace reprise
