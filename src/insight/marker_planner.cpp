#include "insight/marker_planner.h"

#include <algorithm>
#include <span>

#include "base/digest.h"

namespace reprise::insight {

// Here a prefix is a number of blocks, so 0 is none.
class MarkerPlanner::Planning {
  using Block = PromptShape::Block;

 public:
  Planning(MarkerPlanner& planner, const ProviderRules& rules, std::string_view account,
           const PromptShape& shape, bool has_volatile_suffix, int64_t now_ms)
      : planner_(planner),
        rules_(rules),
        shape_(shape),
        blocks_(std::span(shape.blocks).first(shape.blocks.size() - (has_volatile_suffix ? 1 : 0))),
        account_(quick_hash(bytes_of(account))),
        now_ms_(now_ms) {
    for (size_t size = 1; size <= blocks_.size(); ++size) {
      const Block& block = blocks_[size - 1];
      if (block.is_tool) tools_ = size;
      if (block.role == Role::kSystem) opening_ = size;
      if (block.role == Role::kAssistant) replied_ = size;
      const Seen* seen = planner.prefixes_.find(key(size));
      if (seen == nullptr) continue;
      known_ = size;
      past_ = *seen;
      if (seen->written_until_ms > now_ms) live_ = size;
    }
    const uint64_t general = (shape.root ^ account_) + (tools_ > 0 ? 1 : 0);
    kind_keys_ = {opening_ > 0 ? key(1) : ~general, general};
  }

  std::vector<PlannedMarker> choose() {
    const bool marks_end = will_go_on();
    const int64_t seconds = choose_lifetime(marks_end);
    const size_t worthwhile = seconds == 0 ? live_ : (marks_end ? blocks_.size() : known_);
    mark(worthwhile, seconds);
    if (!reaches(live_)) mark(live_, seconds);
    // Markers at these prefixes cost nothing more, and serve other conversations.
    for (const size_t size : {opening_, past_.is_end ? 0 : known_, tools_}) {
      if (size <= worthwhile && seconds > 0) mark(size, seconds);
    }
    return markers_;
  }

  void remember() {
    for (size_t size = 1; size <= blocks_.size(); ++size) {
      Seen& seen = planner_.prefixes_[key(size)];
      seen.time_ms = now_ms_;
      seen.costs = costs_;
      const int64_t seconds = std::max(marked_seconds(size), size == live_ ? rules_.seconds : 0);
      if (seconds > 0)
        seen.written_until_ms = std::max(seen.written_until_ms, now_ms_ + (1000 * seconds));
      seen.is_end |= size == blocks_.size();
      seen.is_start = size == blocks_.size() && replied_ == 0;
    }
    planner_.last_blocks_[blocks_.back().hash ^ account_] = true;
    constexpr float kFading = 0.95F;
    for (const uint64_t kind_key : kind_keys_) {
      Kind& kind = planner_.kinds_[kind_key];
      if (replied_ == 0) kind = {(kFading * kind.started) + 1, kFading * kind.continued};
      if (past_.is_start && replied_ > known_) ++kind.continued;
    }
  }

 private:
  uint64_t key(size_t size) const { return blocks_[size - 1].end.key ^ account_; }
  size_t bytes(size_t size) const { return size == 0 ? 0 : blocks_[size - 1].end.bytes; }

  // Whether a later request is likely to start with all of this one.
  bool will_go_on() const {
    if (replied_ > 0 || known_ == blocks_.size()) {
      // An earlier request's end under another start shows a start that changes.
      const std::span unknown = blocks_.first(std::max(replied_, known_)).subspan(known_);
      return std::ranges::none_of(unknown, [&](const Block& block) {
        return planner_.last_blocks_.find(block.hash ^ account_) != nullptr;
      });
    }
    // The request opens a conversation. Until we know better, only those with tools go on.
    const Kind* found = planner_.kinds_.find(kind_keys_.front());
    if (found == nullptr) found = planner_.kinds_.find(kind_keys_.back());
    const Kind kind = found == nullptr ? Kind() : *found;
    const double chance = (kind.continued + (tools_ > 0 ? 1.0 : 0.0)) / (kind.started + 1.0);
    return chance > rules_.write - 1;
  }

  // The lifetime that would have been cheapest over this conversation's pauses, or 0 for none.
  int64_t choose_lifetime(bool marks_end) {
    constexpr double kRead = 0.1;
    constexpr double kFading = 0.98;
    const std::array lifetimes{rules_.seconds, rules_.long_seconds};
    const std::array writes{rules_.write, rules_.long_write};
    if (known_ > 0 && (past_.is_end || !marks_end || known_ > opening_)) {
      const double share = marks_end ? static_cast<double>(bytes(known_)) /
                                           static_cast<double>(bytes(blocks_.size()))
                                     : 1;
      for (size_t i = 0; i < costs_.size(); ++i) {
        const double read = now_ms_ - past_.time_ms <= 1000 * lifetimes[i] ? share : 0;
        costs_[i] = static_cast<float>((kFading * past_.costs[i]) + (read * kRead) +
                                       ((1 - read) * writes[i]) - 1);
      }
    }
    // A step that adds much says little of the next, so only a long pause stops the writing.
    if (std::min(costs_[0], costs_[1]) > 0 && now_ms_ - past_.time_ms > 1000 * lifetimes[1])
      return 0;
    return lifetimes[costs_[1] < costs_[0] ? 1 : 0];
  }

  int64_t marked_seconds(size_t size) const {
    const auto ours = std::ranges::find(markers_, size - 1, &PlannedMarker::block);
    if (ours != markers_.end()) return ours->seconds;
    const bool is_automatic = rules_.caches == ProviderRules::Caches::kMarkedAndEnd &&
                              size == shape_.blocks.size() && !shape_.is_explicit;
    return std::max(shape_.blocks[size - 1].marked_seconds, is_automatic ? rules_.seconds : 0);
  }

  bool reaches(size_t prefix) const {
    for (size_t size = prefix; prefix > 0 && size <= shape_.blocks.size(); ++size) {
      if (shape_.blocks[size - 1].position - blocks_[prefix - 1].position >= rules_.look_back)
        break;
      if (marked_seconds(size) > 0) return true;
    }
    return false;
  }

  // A marker on too short a prefix would take a place for nothing. No token has fewer than two
  // bytes, on average.
  void mark(size_t size, int64_t seconds) {
    while (size > 0 && !blocks_[size - 1].can_mark) --size;
    if (size == 0 || bytes(size) < 2 * rules_.minimum || blocks_[size - 1].marked_seconds > 0 ||
        shape_.markers + markers_.size() >= rules_.most_markers)
      return;
    // Long lifetimes must come before short ones.
    seconds = std::max(seconds, rules_.seconds);
    for (size_t index = 0; index < shape_.blocks.size(); ++index) {
      const int64_t theirs = shape_.blocks[index].marked_seconds;
      if (theirs > 0)
        seconds = index < size ? std::min(seconds, theirs) : std::max(seconds, theirs);
    }
    if (marked_seconds(size) < seconds) markers_.push_back({size - 1, seconds});
  }

  MarkerPlanner& planner_;
  const ProviderRules& rules_;
  const PromptShape& shape_;
  std::span<const Block> blocks_;  // Without a volatile suffix.
  uint64_t account_;
  int64_t now_ms_;
  std::array<uint64_t, 2>
      kind_keys_{};  // Of conversations with this first block, and of all like it.
  size_t tools_ = 0;
  size_t opening_ = 0;  // With the system prompt.
  size_t replied_ = 0;  // Up to the last reply.
  size_t known_ = 0;    // The longest prefix that was sent before, which `past_` describes.
  Seen past_;
  size_t live_ = 0;  // The longest prefix that the provider should still have.
  std::array<float, 2> costs_{};
  std::vector<PlannedMarker> markers_;
};

std::vector<PlannedMarker> MarkerPlanner::plan(const ProviderRules& rules, std::string_view account,
                                               const PromptShape& shape, bool has_volatile_suffix,
                                               int64_t now_ms) {
  if (rules.most_markers == 0 || shape.is_explicit ||
      shape.blocks.size() < (has_volatile_suffix ? 2 : 1))
    return {};
  Planning planning(*this, rules, account, shape, has_volatile_suffix, now_ms);
  std::vector<PlannedMarker> markers = planning.choose();
  planning.remember();
  return markers;
}

}  // namespace reprise::insight
