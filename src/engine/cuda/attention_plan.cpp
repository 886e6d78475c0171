#include "engine/cuda/attention_plan.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace reprise::cuda {
namespace {

static_assert(kPageTokens == layers::kPageTokens);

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
    if (runs.empty() || runs.back().pages.data() != view.pages.data())
      runs.push_back({{}, view.pages});
    runs.back().attenders.push_back(
        {static_cast<int>(t), static_cast<int>(view.begin), static_cast<int>(view.end), 0, 1});
  }
  for (TokenRun& run : runs) {
    run.pages = run.pages.first(ceil_div(run.end(), kPageTokens) * group.block_pages)
                    .subspan(run.begin() / kPageTokens * group.block_pages);
  }
  return runs;
}

// Long slices stay whole if together they keep the GPU busy, since they then write one slot a
// token. The others are split, the shortest first, as far as there are slots.
void choose_splits(std::vector<TokenRun>& runs, const AttentionLimits& limits) {
  const auto size = [](const TokenRun& run) { return run.attenders.size(); };
  size_t tiles = 0;
  for (const TokenRun& run : runs) tiles += size(run) / limits.whole_tokens;
  std::ranges::stable_sort(runs, {}, size);
  size_t spare = limits.spare_slots;
  for (TokenRun& run : runs) {
    if (tiles >= limits.enough_tiles && size(run) >= limits.whole_tokens) return;
    size_t slots = 0;
    for (const Attender& attender : run.attenders) slots += segments_of(attender) - 1;
    run.is_split = slots <= spare;
    if (run.is_split) spare -= slots;
  }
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
  tile.begin = std::min(tile.count == 0 ? end : tile.begin, std::max(begin, attender.begin));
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
        tiles.push_back({.first = index, .table = run.table});
      if (is_within) extend(tiles.back(), attender, begin, end);
      is_open = is_within;
    }
  }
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

  int slots = 0;
  int whole_attenders = 0;
  int begin = INT32_MAX;
  int end = 0;
  for (TokenRun& run : runs) {
    run.table = static_cast<int>(tables.size()) -
                (run.begin() / kPageTokens * static_cast<int>(group.block_pages));
    for (PageId page : run.pages) tables.push_back(reinterpret_cast<Page>(page));
    for (Attender& attender : run.attenders) {
      attender.slots = run.is_split ? segments_of(attender) : 1;
      attender.first_slot = std::exchange(slots, slots + attender.slots);
      attenders.push_back(attender);
      places[attender.token] = {static_cast<int>(tokens[attender.token].place.position), run.table};
    }
    if (run.is_split) {
      begin = std::min(begin, run.begin() / kSegmentTokens * kSegmentTokens);
      end = std::max(end, run.end());
    } else {
      whole_attenders = static_cast<int>(attenders.size());
    }
  }
  add_tiles(std::span(runs).first(runs.size() - split_runs.size()), 0, 0, INT32_MAX,
            limits.whole_tokens, whole);
  std::ranges::sort(whole, {}, [](const AttentionTile& tile) { return tile.begin - tile.end; });
  for (; begin < end; begin += kSegmentTokens)
    add_tiles(split_runs, whole_attenders, begin, begin + kSegmentTokens, limits.split_tokens,
              split);
}

}  // namespace reprise::cuda
