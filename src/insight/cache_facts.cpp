#include "insight/cache_facts.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "insight/overlap.h"
#include "insight/text_change.h"

namespace reprise::insight {
namespace {

// A reply's header is not always rendered as it was prompted, so a loss of less than this is not
// reported.
constexpr size_t kFewTokens = 32;

std::string spell_around(const CacheFacts& facts, TokenSpan tokens, size_t at, size_t& before) {
  constexpr size_t kAround = 128;
  const size_t begin = at - std::min(at, kAround);
  const std::string text = facts.spell(tokens.subspan(begin, at - begin));
  before = text.size();
  return text + facts.spell(tokens.subspan(at, std::min(kAround, tokens.size() - at)));
}

}  // namespace

size_t Served::lost_tokens(size_t new_bytes) const {
  const size_t computed = facts.prompt_tokens - facts.cached_tokens;
  return computed - std::min(computed, new_bytes * facts.prompt_tokens / weight_of(outline));
}

// Tokens do not say which piece they came from. So this takes the nearest piece whose text stands
// just after the token or is reasoning that is `gone` from there, or else the one that is as far
// into the request.
Miss Served::miss_at(Reason reason, size_t token, size_t lost, std::string_view gone) const {
  constexpr size_t kProbe = 16;
  Miss miss{.reason = reason, .lost_tokens = lost};
  size_t before = 0;
  const std::string text = spell_around(facts, facts.prompt(), token, before);
  miss.now = excerpt_at(text, before);

  const size_t target = token * weight_of(outline) / facts.prompt_tokens;
  const std::string_view after = std::string_view(text).substr(before);
  const Slot* best = &outline.back();
  size_t best_at = 0;
  std::tuple<size_t, size_t> least{SIZE_MAX, SIZE_MAX};
  size_t position = 0;
  for (const Slot& slot : outline) {
    const size_t guess = std::min(target - std::min(target, position), slot->text.size());
    size_t at = slot->text.find(after.substr(0, 2 * kProbe));
    size_t gap = 0;
    if (at == std::string::npos) {
      const std::string_view start =
          slot->name.empty() ? trim(slot->text).substr(0, kProbe) : slot->name;
      gap = start.empty() || slot->is_tool() ? SIZE_MAX : after.find(start);
      if (slot->kind == Piece::Kind::kReasoning && gone.find(start) != std::string::npos) gap = 0;
      at = gap == SIZE_MAX ? guess : 0;
    }
    const std::tuple rank{gap,
                          std::max(position + guess, target) - std::min(position + guess, target)};
    if (rank < least) std::tie(least, best, best_at) = std::tuple(rank, &slot, at);
    position += slot->weight();
  }
  locate(conversation, *best, best_at, miss);
  return miss;
}

std::optional<Miss> Served::eviction(const Branch& earlier) const {
  // A request that ran beside this one may have computed the prefix later.
  if (earlier.ended_ms > facts.started_ms) return std::nullopt;
  const size_t expected =
      std::min(common_prefix(earlier.tokens, facts.prompt()), facts.prompt_tokens - 1);
  if (expected < facts.matched_tokens + kFewTokens) return std::nullopt;
  const int64_t pause = (facts.started_ms - earlier.ended_ms) / 1000;
  const bool expired = earlier.marked_seconds > 0 && pause >= earlier.marked_seconds;
  Miss miss = miss_at(expired ? Reason::kExpired : Reason::kEvicted, facts.cached_tokens,
                      expected - facts.cached_tokens);
  miss.was = miss.now;
  if (expired)
    miss.advice = fmt::format("Its marker lasted {} s, and the pause was {} s.",
                              earlier.marked_seconds, pause);
  return miss;
}

// Checkpoints lie on a grid, so a new fork always repeats a little.
std::optional<Miss> Served::missing_checkpoint() const {
  constexpr size_t kStride = 128;
  const size_t lost = facts.matched_tokens - std::min(facts.matched_tokens, facts.cached_tokens);
  if (lost <= std::max(kStride, facts.matched_tokens / 12)) return std::nullopt;
  Miss miss = miss_at(Reason::kNoCheckpoint, facts.matched_tokens, lost);
  miss.was = miss.now;
  return miss;
}

std::optional<Miss> Served::rewrite(const Branch& earlier, bool continues) const {
  const CommonStart start = common_start(earlier.slots, outline);
  size_t expected =
      start.pieces == earlier.slots.size() ? earlier.tokens.size() : earlier.last().prompt_tokens;
  if (!continues) {
    // Templates may put tools after the system prompt, so only a whole opening surely comes first.
    if (start.pieces == outline.size() || !outline[start.pieces]->is_dialogue() ||
        (start.pieces < earlier.slots.size() && !earlier.slots[start.pieces]->is_dialogue()))
      return std::nullopt;
    expected = facts.prompt_tokens * start.bytes / weight_of(outline) / 2;
  }
  const size_t same = common_prefix(earlier.tokens, facts.prompt());
  if (same + kFewTokens >= expected) return std::nullopt;
  const size_t lost = lost_tokens(weight_of(outline) - start.bytes);
  // The new form may have been computed while idle. The count of new tokens is only an estimate.
  const size_t doubt =
      facts.cached_tokens > same + 1 ? (facts.prompt_tokens - facts.cached_tokens) / 2 : 0;
  if (lost < kFewTokens + doubt) return std::nullopt;
  size_t before = 0;
  const std::string was = spell_around(facts, earlier.tokens, same, before);
  Miss miss = miss_at(Reason::kTemplate, same, lost, std::string_view(was).substr(before));
  miss.was = excerpt_at(was, before);
  if (miss.was == miss.now) miss.reason = Reason::kRetokenized;
  return miss;
}

}  // namespace reprise::insight
