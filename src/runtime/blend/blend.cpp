#include "runtime/blend/blend.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>

#include "runtime/blend/sources.h"

namespace reprise {
namespace {

std::vector<PageId> pages_up_to(const PageNode* last) {
  std::vector<PageId> pages;
  for (; last->parent != nullptr; last = last->parent) pages.push_back(last->page);
  std::ranges::reverse(pages);
  return pages;
}

std::vector<size_t> positions_from(size_t first, size_t count) {
  std::vector<size_t> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

}  // namespace

Blend::Blend(Engine& engine, PrefixCache& cache, PrefixCache::Lease& lease, Prefix prompt,
             double share) {
  move_passages(engine, cache, lease, prompt);
  recomputed_ = static_cast<size_t>(std::round(share * static_cast<double>(moved_.size())));
  question_tokens_ = std::min(prompt.tokens.size() - end_, kQuestionTokens);
  deviations_.resize(end_);
  attention_mass_.resize(end_);
  // If none or all of the moved tokens are recomputed, there is nothing to choose.
  enter(recomputed_ == 0 || recomputed_ == moved_.size() ? Stage::kRepair : Stage::kProbe);
}

void Blend::move_passages(Engine& engine, PrefixCache& cache, PrefixCache::Lease& lease,
                          Prefix prompt) {
  const Prefix exact = prompt.first(prompt.tokens.size() - 1);
  const size_t own = lease.length();
  // Taking pages evicts others, so the sources are kept meanwhile and then looked up again.
  const size_t needed = cache.shape().pages_for(prompt.tokens.size()) - lease.pages().size();
  std::vector<std::unique_ptr<PrefixCache::Lease>> kept;
  const size_t first = std::max(own, cache.match(exact).tokens);
  if (first > own) kept.push_back(cache.keep(cache.read(exact).last, needed));
  for (const Passage& passage : find_sources(cache, prompt, first))
    kept.push_back(cache.keep(passage.last, needed));
  lease.reserve(prompt.tokens.size());

  begin_ = end_ = std::max(own, cache.match(exact).tokens);
  if (begin_ > own) engine.move({cache.read(exact).pages, own}, {lease.pages(), own}, begin_ - own);
  for (const Passage& passage : find_sources(cache, prompt, begin_)) {
    engine.move({pages_up_to(passage.last), passage.origin}, {lease.pages(), passage.position},
                passage.length);
    for (; end_ < passage.position; ++end_) gaps_.push_back(end_);
    for (; end_ < passage.position + passage.length; ++end_) moved_.push_back(end_);
  }
}

void Blend::enter(Stage stage) {
  stage_ = stage == Stage::kGaps && gaps_.empty() ? Stage::kQuestion : stage;
  done_ = 0;
  if (stage_ == Stage::kProbe) positions_ = positions_from(begin_, end_ - begin_);
  if (stage_ == Stage::kGaps) positions_ = std::exchange(gaps_, {});
  // The question's tokens stand right after the last passage, since nothing later is computed yet.
  if (stage_ == Stage::kQuestion) positions_ = positions_from(end_, question_tokens_);
  if (stage_ == Stage::kRepair) choose();
}

// A token adds to the question's error its share of the attention, times the error of its values.
void Blend::choose() {
  std::ranges::stable_sort(moved_, std::greater(), [&](size_t position) {
    const float error = attention_mass_[position] * std::sqrt(deviations_[position]);
    return std::isnan(error) ? 0 : error;
  });
  positions_ = std::exchange(gaps_, {});
  positions_.insert(positions_.end(), moved_.begin(),
                    moved_.begin() + static_cast<ptrdiff_t>(recomputed_));
  std::ranges::sort(positions_);
}

size_t Blend::settled() const {
  if (stage_ != Stage::kRepair) return begin_;
  return pending() > 0 ? positions_[done_] : end_;
}

Slice Blend::slice(TokenSpan prompt, PageTable pages, size_t count) {
  pass_ = {.positions = std::span(positions_).subspan(done_, count)};
  if (stage_ == Stage::kProbe) pass_.deviations = deviations_;
  if (stage_ == Stage::kQuestion) pass_.attention_mass = attention_mass_;
  const size_t shift = stage_ == Stage::kQuestion ? prompt.size() - question_tokens_ - end_ : 0;
  tokens_.clear();
  for (const size_t position : pass_.positions) tokens_.push_back(prompt[position + shift]);
  return {.pages = pages, .position = positions_[done_], .tokens = tokens_, .blend = &pass_};
}

void Blend::advance(size_t count) {
  done_ += count;
  if (pending() == 0 && stage_ != Stage::kRepair)
    enter(static_cast<Stage>(static_cast<int>(stage_) + 1));
}

}  // namespace reprise
