#include "engine/cuda/attention_plan.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

namespace reprise::cuda {
namespace {

static_assert(kPageTokens == layers::kPageTokens && kPageIndexKeys == layers::kPageIndexKeys);

constexpr int kFewestWaveSegments = 2;

// One sequence's tokens.
struct TokenRun {
  std::vector<Attender> attenders;
  /// Those from the first position that it sees to the last.
  PageTable pages;
  int table = 0;
  bool is_split = false;
  /// How many of its first positions are in the pages of the run before it too.
  size_t shared = 0;

  int begin() const { return attenders.front().begin; }
  int end() const { return attenders.back().end; }
};

int segments_of(const Attender& attender) {
  return ((attender.end - 1) / kSegmentTokens) - (attender.begin / kSegmentTokens) + 1;
}

std::vector<TokenRun> runs_of(const layers::KvGroup& group,
                              std::span<const layers::StepToken> tokens) {
  std::vector<TokenRun> runs;
  for (size_t t = 0; t < tokens.size(); ++t) {
    const layers::KvGroup::View view = group.view_of(tokens[t]);
    if (runs.empty() || runs.back().pages.data() != view.pages.data()) runs.emplace_back();
    runs.back().pages = view.pages.first(ceil_div(view.end, kPageTokens) * group.block_pages);
    runs.back().attenders.push_back({static_cast<int>(t), static_cast<int>(view.begin),
                                     static_cast<int>(group.attended(view.end)), 0, 1});
  }
  for (TokenRun& run : runs)
    run.pages = run.pages.subspan(run.begin() / kPageTokens * group.block_pages);
  return runs;
}

// A token with more segments than a wave has two more slots, which carry its sums in turn.
int slots_of(const Attender& attender, int wave_segments) {
  const int segments = segments_of(attender);
  return segments > wave_segments ? wave_segments + 2 : segments;
}

size_t spare_slots_of(const TokenRun& run, int wave_segments) {
  size_t slots = 0;
  for (const Attender& attender : run.attenders) slots += slots_of(attender, wave_segments) - 1;
  return slots;
}

// Long slices stay whole if together they keep the GPU busy, since they then write one slot a
// token. The others are split, the shortest first, as far as there are slots.
void choose_splits(std::vector<TokenRun>& runs, const AttentionLimits& limits) {
  const auto size = [](const TokenRun& run) { return run.attenders.size(); };
  size_t tiles = 0;
  for (const TokenRun& run : runs) tiles += size(run) / limits.whole_tokens;
  std::ranges::stable_sort(runs, {}, size);
  size_t at_once = 0;
  size_t in_waves = 0;
  for (TokenRun& run : runs) {
    if (tiles >= limits.enough_tiles && size(run) >= limits.whole_tokens) return;
    const size_t most = at_once + spare_slots_of(run, INT32_MAX);
    const size_t least = in_waves + spare_slots_of(run, kFewestWaveSegments);
    if (std::min(most, least) > limits.spare_slots ||
        most > AttentionPlan::kMostReuses * limits.spare_slots)
      continue;
    run.is_split = true;
    at_once = most;
    in_waves = least;
  }
}

// As many as the slots allow.
int wave_segments_of(std::span<const TokenRun> runs, size_t spare_slots) {
  const auto fits = [&](int segments) {
    size_t slots = 0;
    for (const TokenRun& run : runs) slots += spare_slots_of(run, segments);
    return slots <= spare_slots;
  };
  int segments = 0;
  for (const TokenRun& run : runs)
    segments = std::max(segments, ((run.end() - run.begin()) / kSegmentTokens) + 2);
  while (segments > kFewestWaveSegments && !fits(segments)) segments = segments * 3 / 4;
  return segments;
}

// What a token does in wave `index`, if its positions reach that far.
std::optional<Attender> part_of(Attender all, int index, int wave_segments) {
  const int begin = ((all.begin / kSegmentTokens) + (index * wave_segments)) * kSegmentTokens;
  if (begin >= all.end) return std::nullopt;
  Attender part{all.token, std::max(all.begin, begin),
                std::min(all.end, begin + (wave_segments * kSegmentTokens)), all.first_slot};
  part.slots = segments_of(part);
  if (index > 0) part.carry_from = all.first_slot + wave_segments + (index % 2);
  if (part.end < all.end) part.carry_to = all.first_slot + wave_segments + ((index + 1) % 2);
  return part;
}

// Puts the split runs last, with those that share a prefix side by side.
std::span<TokenRun> sort_by_prefix(std::vector<TokenRun>& runs) {
  const std::span split(std::ranges::partition(runs, std::logical_not(), &TokenRun::is_split));
  std::ranges::sort(split, [](const TokenRun& a, const TokenRun& b) {
    return std::ranges::lexicographical_compare(a.pages, b.pages);
  });
  return split;
}

void extend(AttentionTile& tile, const Attender& attender, int begin, int end) {
  tile.common_begin = std::max(tile.common_begin, attender.begin);
  tile.common_end = std::min(tile.common_end, attender.end);
  tile.begin = std::min(tile.begin, std::max(begin, attender.begin));
  tile.end = std::max(tile.end, std::min(end, attender.end));
  ++tile.count;
}

// Tiles of the positions from `begin` to `end`. The attenders of `runs` are numbered from `first`.
void add_tiles(std::span<const TokenRun> runs, int first, int begin, int end, size_t most_tokens,
               std::vector<AttentionTile>& tiles) {
  bool is_open = false;
  for (const TokenRun& run : runs) {
    is_open &= std::cmp_greater_equal(run.shared, end);
    for (const Attender& attender : run.attenders) {
      const int index = first++;
      const bool is_within = attender.begin < end && attender.end > begin;
      if (is_within && (!is_open || std::cmp_equal(tiles.back().count, most_tokens)))
        tiles.push_back({.first = index, .table = run.table, .begin = end, .common_end = end});
      if (is_within) extend(tiles.back(), attender, begin, end);
      is_open = is_within;
    }
  }
}

// Returns false if no token has positions in wave `index`.
bool add_split_tiles(std::span<const TokenRun> all, int index, int wave_segments,
                     size_t most_tokens, AttentionWave& wave) {
  const auto first = static_cast<int>(wave.attenders.size());
  std::vector<TokenRun> runs;
  std::vector<bool> has_segment;
  for (const TokenRun& whole : all) {
    TokenRun& run = runs.emplace_back(TokenRun{.table = whole.table, .shared = whole.shared});
    for (const Attender& attender : whole.attenders) {
      const std::optional<Attender> part = part_of(attender, index, wave_segments);
      if (!part) continue;
      run.attenders.push_back(wave.attenders.emplace_back(*part));
      const int segment = part->begin / kSegmentTokens;
      has_segment.resize(std::max<size_t>(has_segment.size(), segment + part->slots));
      std::fill_n(has_segment.begin() + segment, part->slots, true);
    }
  }
  for (int segment = 0; std::cmp_less(segment, has_segment.size()); ++segment) {
    if (has_segment[segment])
      add_tiles(runs, first, segment * kSegmentTokens, (segment + 1) * kSegmentTokens, most_tokens,
                wave.split);
  }
  return !wave.attenders.empty();
}

}  // namespace

AttentionPlan::AttentionPlan(const layers::KvGroup& group,
                             std::span<const layers::StepToken> tokens,
                             const AttentionLimits& limits)
    : places(tokens.size()) {
  std::vector<TokenRun> runs = runs_of(group, tokens);
  choose_splits(runs, limits);
  const std::span split_runs = sort_by_prefix(runs);
  // A window is short, and its table does not start at the first position.
  for (size_t i = 1; group.window == 0 && i < split_runs.size(); ++i) {
    const PageTable own = split_runs[i].pages;
    split_runs[i].shared =
        (std::ranges::mismatch(own, split_runs[i - 1].pages).in1 - own.begin()) * kPageTokens;
  }

  const int wave_segments = wave_segments_of(split_runs, limits.spare_slots);
  AttentionWave wave;
  int slots = 0;
  for (TokenRun& run : runs) {
    run.table = static_cast<int>(tables.size()) -
                (run.begin() / kPageTokens * static_cast<int>(group.block_pages));
    tables.insert(tables.end(), run.pages.begin(), run.pages.end());
    for (Attender& attender : run.attenders) {
      attender.first_slot =
          std::exchange(slots, slots + (run.is_split ? slots_of(attender, wave_segments) : 1));
      places[attender.token] = {static_cast<int>(tokens[attender.token].place.position), run.table};
      if (!run.is_split) wave.attenders.push_back(attender);
    }
  }
  wave.whole_attenders = wave.attenders.size();
  add_tiles(std::span(runs).first(runs.size() - split_runs.size()), 0, 0, INT32_MAX,
            limits.whole_tokens, wave.whole);
  std::ranges::sort(wave.whole, {},
                    [](const AttentionTile& tile) { return tile.begin - tile.end; });
  while (add_split_tiles(split_runs, static_cast<int>(waves.size()), wave_segments,
                         limits.split_tokens, wave))
    waves.push_back(std::exchange(wave, {}));
}

}  // namespace reprise::cuda
