// Attention to the blocks of positions that an indexer chooses for each token.
#pragma once

#include "engine/cuda/kernels/attention.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

REPRISE_DEVICE float score_block(const ChooseParams& params, const float* query,
                                 const HalfBits* key) {
  float score = 0;
  for (int head = 0; head < params.heads; ++head) {
    float sum = 0;
#pragma unroll 8
    for (int i = 0; i < params.head_size; ++i) {
      const auto number = std::bit_cast<Half2>(uint32_t{key[i * kPageIndexKeys]});
      sum = fma(*query++, static_cast<float>(number.x), sum);
    }
    score += max(sum, 0.0F);
  }
  return score;
}

/// The greatest bound that so many of the `count` ranks reach, which all differ.
REPRISE_DEVICE uint64_t least_chosen_rank(const uint64_t* ranks, int count, int wanted) {
  uint64_t bound = 0;
  for (int bit = RankKey::kBits - 1, reaching = count; reaching > wanted; --bit) {
    const uint64_t higher = bound | (uint64_t{1} << bit);
    int own = 0;
    for (int index = thread_index(); index < count; index += thread_count())
      own += ranks[index] >= higher ? 1 : 0;
    if (const int all = block_reduce<Add>(own); all >= wanted) {
      bound = higher;
      reaching = all;
    }
  }
  return bound;
}

REPRISE_KERNEL(choose_blocks, ChooseParams::kThreads, ChooseParams) {
  uint64_t* ranks = params.ranks[block_x()];
  auto* counts = reinterpret_cast<int*>(shared_memory() + 256);
  for (int token = block_x(); token < params.tokens; token += static_cast<int>(gridDim.x)) {
    const TokenPlace place = params.places[token];
    const int whole = (place.position + 1) / kIndexedTokens;
    int* chosen = params.chosen[token];
    if (whole <= params.blocks) {
      for (int block = thread_index(); block <= whole; block += thread_count())
        chosen[block] = block;
      continue;
    }
    for (int block = thread_index(); block < whole; block += thread_count()) {
      ranks[block] = RankKey::of(
          score_block(params, params.queries[token], params.kv.index_key(place.table, block)),
          block);
    }
    const uint64_t bound = least_chosen_rank(ranks, whole, params.blocks);

    // Each thread lists its share of the blocks, after those of the threads before it.
    const int share = (whole + thread_count() - 1) / thread_count();
    const int first = thread_index() * share;
    const int end = min(first + share, whole);
    int count = 0;
    for (int block = first; block < end; ++block) count += ranks[block] >= bound ? 1 : 0;
    counts[thread_index()] = count;
    __syncthreads();
    int next = 0;
    for (int other = 0; other < thread_index(); ++other) next += counts[other];
    for (int block = first; block < end; ++block) {
      if (ranks[block] >= bound) chosen[next++] = block;
    }
    if (thread_index() == 0) chosen[params.blocks] = whole;
    __syncthreads();
  }
}

/// A tile is one token. Each warp scores a part of a page's worth of its positions, and sums a part
/// of the values' columns.
template <int Size>
REPRISE_DEVICE void attend_chosen(const AttendParams& params) {
  constexpr int kThreads = 4 * kWarpLanes;
  using Shared = SharedRows<Size>;
  const AttentionTile tile = params.tiles[block_y()];
  wait_for_earlier_kernels();
  if (tile.count == 0) return;
  const Shared queries{shared_memory() + AttentionShape::kExchangeBytes};
  const Shared keys{queries.at(AttentionShape::kNarrowRows, 0)};
  const Shared values{keys.at(kPageTokens, 0)};
  const int* chosen = params.chosen[params.attenders[tile.first].token];
  const auto fetch = [&](Shared target, int first, int offset) {
    target.template fetch_each<kThreads>(
        kPageTokens, tile.end - first, params.kv.head_size, [&](int row) {
          const int position =
              (chosen[(first + row) / kIndexedTokens] * kIndexedTokens) + (row % kIndexedTokens);
          return params.kv.keys(tile.table, block_x(), position) + offset;
        });
    commit_copies();
  };

  fetch_queries<kThreads>(params, tile, AttentionShape::kNarrowRows, queries);
  fetch(keys, tile.begin, 0);
  AttendingWarp<Size, 1, kThreads / kWarpLanes> warp(params, tile);
#pragma nounroll
  for (int first = tile.begin; first < tile.end; first += kPageTokens) {
    const int next = first + kPageTokens;
    if (first % kSegmentTokens == 0) warp.begin_segment();
    wait_for_copies<0>();
    __syncthreads();
    fetch(values, first, params.kv.values_offset());
    warp.score(queries, keys);
    warp.give_scores(shared_memory());
    wait_for_copies<0>();
    __syncthreads();
    if (next < tile.end) fetch(keys, next, 0);
    warp.take_scores(shared_memory());
    warp.mask(first);
    warp.weigh();
    warp.fade();
    warp.add(values);
    if (next % kSegmentTokens == 0 || next >= tile.end) warp.end_segment(first / kSegmentTokens);
  }
}

REPRISE_EARLY_KERNEL(attend_chosen_64, 128, AttendParams) {
  attend_chosen<64>(params);
}
REPRISE_EARLY_KERNEL(attend_chosen_256, 128, AttendParams) {
  attend_chosen<256>(params);
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
