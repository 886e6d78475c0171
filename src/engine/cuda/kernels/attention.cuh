// Attention straight over the cache's pages, on `mma.sync`.
#pragma once

#include "engine/cuda/kernels/softmax.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

/// With several `Parts`, each warp scores a part of the positions, and they exchange the scores.
/// One warp alone would take longer over a page than memory does.
template <int Size, int Tiles, int Parts>
class AttendingWarp : public SoftmaxWarp<Size, Tiles, false, Parts> {
 public:
  using Base = SoftmaxWarp<Size, Tiles, false, Parts>;
  using Base::Base, Base::kOctets, Base::kPositions, Base::kValues;
  using Values = SharedRows<Parts * kValues>;

  REPRISE_DEVICE void score(SharedRows<Size> queries, SharedRows<Size> keys) {
    const int lane = lane_index();
    const int first = Parts > 1 ? this->part() * kOwnOctets : 0;
#pragma unroll
    for (int i = 0; i < Tiles * kOwnOctets; ++i) this->scores_[i / kOwnOctets][i % kOwnOctets] = {};
#pragma unroll
    for (int step = 0; step < Size / 16; ++step) {
      Word4 query[Tiles];
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        query[tile] = load_matrices<false>(
            queries.at(this->first_row() + (16 * tile) + (lane % 16), (2 * step) + (lane / 16)));
      }
#pragma unroll
      for (int octet = 0; octet < kOwnOctets; octet += 2) {
        const Word4 key = load_matrices<false>(
            keys.at((8 * (first + octet + (lane / 16))) + (lane % 8), (2 * step) + (lane / 8 % 2)));
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile) {
          mma(this->scores_[tile][octet], query[tile], key.x, key.y);
          mma(this->scores_[tile][octet + 1], query[tile], key.z, key.w);
        }
      }
    }
  }

  // A barrier comes between these two.

  REPRISE_DEVICE void give_scores(std::byte* exchange) const {
#pragma unroll
    for (int octet = 0; octet < kOwnOctets; ++octet) {
      const Sums& own = this->scores_[0][octet];
      store(exchanged(exchange, (this->part() * kOwnOctets) + octet),
            Float4{own[0], own[1], own[2], own[3]});
    }
  }
  REPRISE_DEVICE void take_scores(std::byte* exchange) {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const auto all = load<Float4>(exchanged(exchange, octet));
      this->scores_[0][octet] = {all.x, all.y, all.z, all.w};
    }
  }

  REPRISE_DEVICE void add(Values values) {
    const int lane = lane_index();
    const int first = Parts > 1 ? this->part() * (kValues / 8) : 0;
#pragma unroll
    for (int step = 0; step < kPositions / 16; ++step) {
      Word4 weights[Tiles];
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) weights[tile] = this->weights(tile, step);
#pragma unroll
      for (int octet = 0; octet < kValues / 8; octet += 2) {
        const Word4 value =
            load_matrices<true>(values.at((16 * step) + (lane % 16), first + octet + (lane / 16)));
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile) {
          mma(this->sums_[tile][octet], weights[tile], value.x, value.y);
          mma(this->sums_[tile][octet + 1], weights[tile], value.z, value.w);
        }
      }
    }
  }

 private:
  static constexpr int kOwnOctets = kOctets / Parts;

  REPRISE_DEVICE static std::byte* exchanged(std::byte* exchange, int octet) {
    return exchange + (16 * ((octet * kWarpLanes) + lane_index()));
  }
};

/// Values are copied while keys are multiplied, and the next keys while values are.
template <int Size, int Tiles, int Threads>
REPRISE_DEVICE void attend(const AttendParams& params) {
  using Warp = AttendingWarp<Size, Tiles, 1>;
  constexpr int kPositions = Warp::kPositions;
  const AttentionTile tile = params.tiles[block_y()];
  if (tile.count == 0) return wait_for_earlier_kernels();
  const int size = params.kv.head_size;
  const SharedRows<Size> keys{shared_memory()};
  const typename Warp::Values values{keys.at(kPositions, 0)};
  const SharedRows<Size> queries{values.at(kPositions, 0)};
  const auto fetch = [&](auto target, const HalfBits* source, int first, int columns) {
    target.template fetch<kPositions, Threads>(source, size, tile.end - first, columns);
    commit_copies();
  };

  int first = tile.begin / kPositions * kPositions;
  const HalfBits* page = params.kv.keys(tile.table, block_x(), first);
  wait_for_earlier_kernels();
  fetch_queries<Threads>(params, tile, 16 * Tiles, queries);
  fetch(keys, page, first, size);
  Warp warp(params, tile);
  while (first < tile.end) {
    const int segment = first / kSegmentTokens;
    const int end = min((segment + 1) * kSegmentTokens, tile.end);
    warp.begin_segment();
#pragma nounroll
    for (; first < end; first += kPositions) {
      const int next = first + kPositions;
      const HalfBits* next_page =
          params.kv.keys(tile.table, block_x(), next < tile.end ? next : first);
      wait_for_copies<0>();
      __syncthreads();
      if (next + kPositions >= tile.end) let_next_kernel_start();
      const int first_value = block_z() * Warp::kValues;
      fetch(values, page + params.kv.values_offset() + first_value, first, size - first_value);
      if (warp.has_rows()) warp.score(queries, keys);
      wait_for_copies<0>();
      __syncthreads();
      page = next_page;
      if (next < tile.end) fetch(keys, page, next, size);
      if (!warp.has_rows()) continue;
      warp.mask(first);
      warp.weigh();
      warp.fade();
      warp.add(values);
    }
    if (warp.has_rows()) warp.end_segment(segment);
  }
}

/// For decoding, where a tile is one segment of a few rows, and the time goes into waiting for
/// pages.
template <int Size>
REPRISE_DEVICE void attend_narrow(const AttendParams& params) {
  constexpr int kWarps = 4;
  using Shared = SharedRows<Size>;
  const AttentionTile tile = params.tiles[block_y()];
  if (tile.count == 0) return wait_for_earlier_kernels();
  const int size = params.kv.head_size;
  const Shared queries{shared_memory() + AttentionShape::kExchangeBytes};
  const auto keys_of = [&](int index) {
    return Shared{queries.at(AttentionShape::kNarrowRows + (index % 2 * 2 * kPageTokens), 0)};
  };
  const int begin = tile.begin / kPageTokens * kPageTokens;
  // Each lane looks up one of the pages.
  const HalfBits* own_page = params.kv.keys(
      tile.table, block_x(), min(begin + (lane_index() * kPageTokens), tile.end - 1));
  const auto fetch = [&](int index) {
    const HalfBits* page = shuffle(own_page, index);
    if (const int rows = tile.end - begin - (index * kPageTokens); rows > 0) {
      keys_of(index).template fetch<kPageTokens, kWarps * kWarpLanes>(page, size, rows, size);
      Shared{keys_of(index).at(kPageTokens, 0)}.template fetch<kPageTokens, kWarps * kWarpLanes>(
          page + params.kv.values_offset(), size, rows, size);
    }
    commit_copies();
  };

  wait_for_earlier_kernels();
  fetch_queries<kWarps * kWarpLanes>(params, tile, AttentionShape::kNarrowRows, queries);
  fetch(0);
  AttendingWarp<Size, 1, kWarps> warp(params, tile);
  warp.begin_segment();
#pragma nounroll
  for (int index = 0; begin + (index * kPageTokens) < tile.end; ++index) {
    wait_for_copies<0>();
    __syncthreads();
    fetch(index + 1);
    if (begin + ((index + 2) * kPageTokens) >= tile.end) let_next_kernel_start();
    warp.score(queries, keys_of(index));
    warp.give_scores(shared_memory());
    __syncthreads();
    warp.take_scores(shared_memory());
    warp.mask(begin + (index * kPageTokens));
    warp.weigh();
    warp.fade();
    warp.add({keys_of(index).at(kPageTokens, 0)});
  }
  warp.end_segment(begin / kSegmentTokens);
}

// By the largest head, and the rows of a block.
REPRISE_EARLY_KERNEL(attend_64_16, 128, AttendParams) {
  attend_narrow<64>(params);
}
REPRISE_EARLY_KERNEL(attend_128_16, 128, AttendParams) {
  attend_narrow<128>(params);
}
REPRISE_EARLY_KERNEL(attend_256_16, 128, AttendParams) {
  attend_narrow<256>(params);
}
REPRISE_EARLY_KERNEL(attend_64_64, 128, AttendParams) {
  attend<64, 1, 128>(params);
}
REPRISE_EARLY_KERNEL(attend_64_128, 128, AttendParams) {
  attend<64, 2, 128>(params);
}
REPRISE_EARLY_KERNEL(attend_128_64, 128, AttendParams) {
  attend<128, 1, 128>(params);
}
REPRISE_EARLY_KERNEL(attend_128_128, 128, AttendParams) {
  attend<128, 2, 128>(params);
}
REPRISE_EARLY_KERNEL(attend_256_64, 128, AttendParams) {
  attend<256, 1, 128>(params);
}
REPRISE_EARLY_KERNEL(attend_256_128, 256, AttendParams) {
  attend<256, 1, 256>(params);
}
REPRISE_EARLY_KERNEL(attend_512_64, 128, AttendParams) {
  attend<512, 1, 128>(params);
}
REPRISE_EARLY_KERNEL(attend_576_64, 128, AttendParams) {
  attend<576, 1, 128>(params);
}

/// Blocks go along x by attender, and a thread has four columns.
REPRISE_KERNEL(merge_segments, 128, MergeParams) {
  const int column = 4 * ((block_y() * thread_count()) + thread_index());
  const int width = params.heads * params.head_size;
  if (column >= width) return;
  const int head = column / params.head_size;
  const Attender attender = params.attenders[block_x()];
  const auto statistics_in = [&](int64_t slot) {
    return &params.sums.statistics[(slot * params.heads) + head];
  };
  const auto sums_in = [&](int64_t slot) {
    return params.sums.values + (((slot * params.heads) + head) * params.sums.stride) +
           (column % params.head_size);
  };
  Float2 statistics = {kNoScore, 0};
  Float4 sums = 0;
  if (attender.carry_from >= 0) {
    sums = Merge(statistics, load<Float2>(statistics_in(attender.carry_from)))(
        sums, load<Float4>(sums_in(attender.carry_from)));
  }
  // Many loads are under way at once, since each takes far longer than its merge.
  constexpr int kBatch = 18;
  for (int first = 0; first < attender.slots; first += kBatch) {
    Float2 later_statistics[kBatch];
    Float4 later[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int slot = attender.first_slot + min(first + i, attender.slots - 1);
      later_statistics[i] = load<Float2>(statistics_in(slot));
      later[i] = load<Float4>(sums_in(slot));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      Float2 both = statistics;
      const Float4 merged = Merge(both, later_statistics[i])(sums, later[i]);
      const bool is_real = first + i < attender.slots;
      statistics = is_real ? both : statistics;
      sums = is_real ? merged : sums;
    }
  }
  if (attender.carry_to >= 0) {
    if (column % params.head_size == 0) store(statistics_in(attender.carry_to), statistics);
    return store(sums_in(attender.carry_to), sums);
  }
  store(params.output.rows[attender.token] + column,
        sums * normalizer(params.output, head, statistics));
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
