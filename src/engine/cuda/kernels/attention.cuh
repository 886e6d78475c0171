// Attention straight over the cache's pages, on tensor cores.
//
// A row is one head of one token. It goes through a segment page by page with a running softmax,
// and its segments are merged in order: by the block itself in a prefill, and afterwards where
// other blocks have taken them. Pages and segments lie at absolute positions, and a position that a
// row does not see changes nothing. So a row has the same bits in any tile.
#pragma once

#include "engine/cuda/kernels/common.cuh"

namespace reprise::cuda {

/// The largest score of a row that has seen nothing. It is finite, so that differences are numbers.
constexpr float kNoScore = -1e30F;

/// Joins the sums of a segment to those of all before it.
struct Merge {
  /// `statistics` are the largest score and the sum of weights, and become those of both.
  REPRISE_DEVICE Merge(Float2& statistics, Float2 later) {
    const float peak = max(statistics.x, later.x);
    earlier_weight = exp2(statistics.x - peak);
    later_weight = exp2(later.x - peak);
    statistics = {peak, (*this)(statistics.y, later.y)};
  }

  template <class Value>
  REPRISE_DEVICE Value operator()(Value earlier, Value later) const {
    return fma<Value>(later, later_weight, earlier * earlier_weight);
  }

  float earlier_weight;
  float later_weight;
};

/// F16 rows in shared memory. Their pieces of 16 bytes are permuted, so that the same piece of
/// eight rows is in different banks.
template <int Columns>
struct SharedRows {
  static constexpr int kPieces = Columns / 8;

  REPRISE_DEVICE std::byte* at(int row, int piece) const {
    return first + (2 * Columns * row) + (16 * (piece ^ (row % 8)));
  }

  /// Starts copying so many `rows` from `source(row)`. Those from `real_rows` on are zeros, and so
  /// are the columns from `real_columns` on: what lies there may not be numbers.
  template <class Source>
  REPRISE_DEVICE void fetch(int rows, int real_rows, int real_columns, const Source& source) const {
    for (int index = thread_index(); index < rows * kPieces; index += thread_count()) {
      const int row = static_cast<int>(static_cast<unsigned>(index) / kPieces);
      const int piece = static_cast<int>(static_cast<unsigned>(index) % kPieces);
      const bool is_real = row < real_rows && 8 * piece < real_columns;
      copy_async(at(row, piece), is_real ? source(row) + (8 * piece) : source(0), is_real);
    }
    commit_copies();
  }

  std::byte* first;
};

/// One warp's rows, in so many `Tiles` of 16, on their way through a segment. A lane has the rows
/// `lane / 4` and eight further of each tile.
template <int Size, int Tiles>
class AttendingWarp {
 public:
  static constexpr int kPositions = AttentionShape{Size}.positions();
  static constexpr int kValues = AttentionShape{Size}.values();

  REPRISE_DEVICE AttendingWarp(const AttendParams& params, const AttentionTile& tile)
      : params_(params), tile_(tile), group_(params.heads / params.kv_heads) {
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      const Attender& attender = attender_of(own);
      begins_[own] = attender.begin;
      ends_[own] = attender.end;
    }
    reset();
  }

  REPRISE_DEVICE bool has_rows() const { return first_row() < tile_.count * group_; }

  REPRISE_DEVICE void score(SharedRows<Size> queries, SharedRows<Size> keys) {
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < Tiles * kOctets; ++i) scores_[i / kOctets][i % kOctets] = 0;
#pragma unroll
    for (int step = 0; step < Size / 16; ++step) {
      Word4 query[Tiles];
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        query[tile] = load_matrices<false>(
            queries.at(first_row() + (16 * tile) + (lane % 16), (2 * step) + (lane / 16)));
      }
#pragma unroll
      for (int octet = 0; octet < kOctets; octet += 2) {
        const Word4 key = load_matrices<false>(
            keys.at((8 * (octet + (lane / 16))) + (lane % 8), (2 * step) + (lane / 8 % 2)));
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile) {
          mma(scores_[tile][octet], query[tile], key.x, key.y);
          mma(scores_[tile][octet + 1], query[tile], key.z, key.w);
        }
      }
    }
  }

  /// Turns the scores of the positions from `first` into weights.
  REPRISE_DEVICE void weigh(int first) {
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      Float4(&scores)[kOctets] = scores_[own / 2];
      const int half = 2 * (own % 2);
      if (first < begins_[own] || first + kPositions > ends_[own]) {
#pragma unroll
        for (int i = 0; i < 2 * kOctets; ++i) {
          const int position = first + (i / 2 * 8) + (2 * (lane_index() % 4)) + (i % 2);
          if (position < begins_[own] || position >= ends_[own])
            scores[i / 2][half + (i % 2)] = -kInfinity;
        }
      }
      float peak = peaks_[own];
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i) peak = max(peak, scores[i / 2][half + (i % 2)]);
      peak = warp_reduce<Max, 4>(peak);
      const float fade = exp2(peaks_[own] - peak);
      peaks_[own] = peak;
      totals_[own] *= fade;
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i) {
        const float weight = exp2(scores[i / 2][half + (i % 2)] - peak);
        scores[i / 2][half + (i % 2)] = weight;
        totals_[own] += weight;
      }
#pragma unroll
      for (int i = 0; i < kValues / 4; ++i) sums_[own / 2][i / 2][half + (i % 2)] *= fade;
    }
  }

  REPRISE_DEVICE void add(SharedRows<kValues> values) {
    const int lane = lane_index();
#pragma unroll
    for (int step = 0; step < kPositions / 16; ++step) {
      // The results of two `mma` lie as the first operand of one does.
      Word4 weights[Tiles];
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        const Float4 low = scores_[tile][2 * step];
        const Float4 high = scores_[tile][(2 * step) + 1];
        weights[tile] = {pack_halves(low.x, low.y), pack_halves(low.z, low.w),
                         pack_halves(high.x, high.y), pack_halves(high.z, high.w)};
      }
#pragma unroll
      for (int octet = 0; octet < kValues / 8; octet += 2) {
        const Word4 value =
            load_matrices<true>(values.at((16 * step) + (lane % 16), octet + (lane / 16)));
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile) {
          mma(sums_[tile][octet], weights[tile], value.x, value.y);
          mma(sums_[tile][octet + 1], weights[tile], value.z, value.w);
        }
      }
    }
  }

  /// Puts a segment's sums into their slots, on top of this block's earlier ones.
  REPRISE_DEVICE void end_segment(int segment) {
    const bool is_first = segment == tile_.begin / kSegmentTokens;
    const int size = params_.kv.head_size;
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      const Float2 own_statistics = {peaks_[own], warp_reduce<Sum, 4>(totals_[own])};
      const Merge merge(statistics_[own], own_statistics);
      if (row_of(own) >= tile_.count * group_) continue;
      const Attender& attender = attender_of(own);
      const int slot = attender.first_slot +
                       max(0, min(segment - (attender.begin / kSegmentTokens), attender.slots - 1));
      const int64_t head = (static_cast<int64_t>(slot) * params_.heads) + (block_x() * group_) +
                           (row_of(own) % group_);
      if (lane_index() % 4 == 0 && block_z() == 0)
        store(&params_.sums.statistics[head], statistics_[own]);
#pragma unroll
      for (int octet = 0; octet < kValues / 8; ++octet) {
        const int column = (block_z() * kValues) + (8 * octet) + (2 * (lane_index() % 4));
        if (column >= size) continue;
        float* at = params_.sums.values + (head * size) + column;
        const Float4 both = sums_[own / 2][octet];
        const Float2 sums = own % 2 == 0 ? Float2(both.xy) : Float2(both.zw);
        store(at, is_first ? sums : merge(load<Float2>(at), sums));
      }
    }
    begin_segment();
  }

 private:
  static constexpr int kOctets = kPositions / 8;

  REPRISE_DEVICE static int first_row() { return 16 * Tiles * warp_index(); }
  REPRISE_DEVICE static int row_of(int own) { return first_row() + (8 * own) + (lane_index() / 4); }
  REPRISE_DEVICE const Attender& attender_of(int own) const {
    return params_.attenders[tile_.first + min(row_of(own) / group_, tile_.count - 1)];
  }

  REPRISE_DEVICE void reset() {
#pragma unroll
    for (Float2& statistics : statistics_) statistics = {kNoScore, 0};
    begin_segment();
  }

  REPRISE_DEVICE void begin_segment() {
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      peaks_[own] = kNoScore;
      totals_[own] = 0;
    }
#pragma unroll
    for (int i = 0; i < Tiles * kValues / 8; ++i) sums_[i % Tiles][i / Tiles] = 0;
  }

  const AttendParams& params_;
  const AttentionTile& tile_;
  int group_;
  int begins_[2 * Tiles], ends_[2 * Tiles];
  // Of the segments that this block has ended.
  Float2 statistics_[2 * Tiles];
  // Of the current segment. A total has only the lane's own positions.
  float peaks_[2 * Tiles], totals_[2 * Tiles];
  Float4 sums_[Tiles][kValues / 8];
  Float4 scores_[Tiles][kOctets];
};

/// Values are copied while keys are multiplied, and the next keys while values are.
template <int Size, int Tiles>
REPRISE_DEVICE void attend(const AttendParams& params) {
  using Warp = AttendingWarp<Size, Tiles>;
  constexpr int kPositions = Warp::kPositions;
  const AttentionTile tile = params.tiles[block_y()];
  if (tile.count == 0) return;
  const int size = params.kv.head_size;
  const int group = params.heads / params.kv_heads;
  const SharedRows<Size> keys{shared_memory()};
  const SharedRows<Warp::kValues> values{keys.at(kPositions, 0)};
  const SharedRows<Size> queries{values.at(kPositions, 0)};
  const auto fetch = [&](auto target, const HalfBits* first_row, int first, int columns) {
    target.fetch(kPositions, tile.end - first, columns,
                 [&](int row) { return first_row + (row * size); });
  };

  constexpr int kWarpRows = 16 * Tiles;
  const int rows = tile.count * group;
  queries.fetch((rows + kWarpRows - 1) / kWarpRows * kWarpRows, rows, size, [&](int row) {
    const int64_t token = params.attenders[tile.first + (row / group)].token;
    return params.queries + (((token * params.heads) + (block_x() * group) + (row % group)) * size);
  });
  int first = tile.begin / kPositions * kPositions;
  const HalfBits* page = params.kv.keys(tile.table, block_x(), first);
  fetch(keys, page, first, size);
  Warp warp(params, tile);
  for (int next = first + kPositions; first < tile.end; first = next, next += kPositions) {
    const HalfBits* next_page =
        next < tile.end ? params.kv.keys(tile.table, block_x(), next) : page;
    wait_for_copies<0>();
    __syncthreads();
    const int first_value = block_z() * Warp::kValues;
    fetch(values, page + params.kv.values_offset() + first_value, first, size - first_value);
    if (warp.has_rows()) warp.score(queries, keys);
    wait_for_copies<0>();
    __syncthreads();
    page = next_page;
    if (next < tile.end) fetch(keys, page, next, size);
    if (!warp.has_rows()) continue;
    warp.weigh(first);
    warp.add(values);
    if (next >= tile.end || next % kSegmentTokens == 0) warp.end_segment(first / kSegmentTokens);
  }
}

// By the largest head, and the rows of a warp.
REPRISE_KERNEL(attend_64_16, 128, AttendParams) {
  attend<64, 1>(params);
}
REPRISE_KERNEL(attend_64_32, 128, AttendParams) {
  attend<64, 2>(params);
}
REPRISE_KERNEL(attend_128_16, 128, AttendParams) {
  attend<128, 1>(params);
}
REPRISE_KERNEL(attend_128_32, 128, AttendParams) {
  attend<128, 2>(params);
}
REPRISE_KERNEL(attend_256_16, 256, AttendParams) {
  attend<256, 1>(params);
}
REPRISE_KERNEL(attend_512_16, 256, AttendParams) {
  attend<512, 1>(params);
}

/// Blocks go along x by attender, and a thread has four columns.
REPRISE_KERNEL(merge_segments, 128, MergeParams) {
  const int column = 4 * ((block_y() * thread_count()) + thread_index());
  const int width = params.heads * params.head_size;
  if (column >= width) return;
  const int head = column / params.head_size;
  const Attender attender = params.attenders[block_x()];
  Float2 statistics = {kNoScore, 0};
  Float4 sums = 0;
#pragma unroll 8
  for (int64_t slot = attender.first_slot; slot < attender.first_slot + attender.slots; ++slot) {
    const Merge merge(statistics,
                      load<Float2>(&params.sums.statistics[(slot * params.heads) + head]));
    sums = merge(sums, load<Float4>(params.sums.values + (slot * width) + column));
  }
  if (params.sinks != nullptr) statistics.y += exp2((params.sinks[head] * kLog2E) - statistics.x);
  store(params.output[attender.token] + column, sums * reciprocal(statistics.y));
}

}  // namespace reprise::cuda
