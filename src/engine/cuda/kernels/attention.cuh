// Attention straight over the cache's pages, on tensor cores.
//
// A row is one head of one token. It goes through a segment page by page with a running softmax,
// and its segments are merged in order: by the block itself in a prefill, and afterwards where
// other blocks have taken them. Pages and segments lie at absolute positions, and a position that a
// row does not see changes nothing. So a row has the same bits in any tile.
#pragma once

#include "engine/cuda/kernels/common.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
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

/// F16 rows in shared memory, in pieces of 16 bytes.
template <int Columns>
struct SharedRows {
  static constexpr int kPieces = Columns / 8;

  REPRISE_DEVICE std::byte* at(int row, int piece) const {
    return first + (row * AttentionShape::row_bytes(Columns)) + (16 * piece);
  }

  /// Starts copying a `Count` of rows. Those from `rows` on are zeros, and so are the columns from
  /// `columns` on: what lies there may not be numbers.
  template <int Count, int Threads>
  REPRISE_DEVICE void fetch(const HalfBits* source, int stride, int rows, int columns) const {
    constexpr int kRowsAtOnce = Threads / kPieces;
    const int row = thread_index() / kPieces;
    const int piece = thread_index() % kPieces;
    source += (row * stride) + (8 * piece);
    rows = 8 * piece < columns ? rows - row : 0;
#pragma unroll
    for (int i = 0; i < Count; i += kRowsAtOnce, source += kRowsAtOnce * stride)
      copy_async(at(row + i, piece), source, i < rows);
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
      : params_(params), tile_(tile), group_(params.heads / params.kv_heads) {}

  REPRISE_DEVICE bool has_rows() const { return first_row() < tile_.count * group_; }

  REPRISE_DEVICE void begin_segment() {
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      peaks_[own] = kNoScore;
      totals_[own] = 0;
    }
#pragma unroll
    for (int i = 0; i < Tiles * kValues / 8; ++i) sums_[i % Tiles][i / Tiles] = {};
  }

  REPRISE_DEVICE void score(SharedRows<Size> queries, SharedRows<Size> keys) {
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < Tiles * kOctets; ++i) scores_[i / kOctets][i % kOctets] = {};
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

  /// Hides from each row the positions from `first` that it does not see.
  REPRISE_DEVICE void mask(int first) {
    first += 2 * (lane_index() % 4);
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      const int begin = attender_of(own).begin - first;
      const int end = attender_of(own).end - first;
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i) {
        const int position = (i / 2 * 8) + (i % 2);
        if (position < begin || position >= end)
          scores_[own / 2][i / 2][(own % 2 * 2) + (i % 2)] = -kInfinity;
      }
    }
  }

  /// Turns scores into weights.
  REPRISE_DEVICE void weigh() {
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      Sums(&scores)[kOctets] = scores_[own / 2];
      const int half = 2 * (own % 2);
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
        const Sums& low = scores_[tile][2 * step];
        const Sums& high = scores_[tile][(2 * step) + 1];
        weights[tile] = {pack_halves(low[0], low[1]), pack_halves(low[2], low[3]),
                         pack_halves(high[0], high[1]), pack_halves(high[2], high[3])};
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
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      const int keeper = (lane_index() / 4 * 4) + own;
      Float2 statistics = shuffle(statistics_, keeper);
      const Merge merge(statistics, Float2{peaks_[own], warp_reduce<Add, 4>(totals_[own])});
      if (lane_index() == keeper) statistics_ = statistics;
      if (row_of(own) >= tile_.count * group_) continue;

      const Attender& attender = attender_of(own);
      const int slot = attender.first_slot +
                       max(0, min(segment - (attender.begin / kSegmentTokens), attender.slots - 1));
      const int head = (slot * params_.heads) + (block_x() * group_) + (row_of(own) % group_);
      if (lane_index() == keeper && block_z() == 0)
        store(&params_.sums.statistics[head], statistics);
      float* target = params_.sums.values + (head * params_.sums.stride) + (block_z() * kValues) +
                      (2 * (lane_index() % 4));
#pragma unroll
      for (int first = 0; first < kValues / 8; first += kBatch) {
        // A load after a store would have to wait for it.
        Float2 earlier[kBatch] = {};
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (!is_first) earlier[i] = load<Float2>(target + (8 * (first + i)));
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const Sums& both = sums_[own / 2][first + i];
          store(target + (8 * (first + i)),
                merge(earlier[i], Float2{both[own % 2 * 2], both[(own % 2 * 2) + 1]}));
        }
      }
    }
  }

 private:
  static constexpr int kOctets = kPositions / 8;
  static constexpr int kBatch = std::min(kValues / 8, 16);

  REPRISE_DEVICE int first_row() const { return 16 * Tiles * warp_; }
  REPRISE_DEVICE int row_of(int own) const { return first_row() + (8 * own) + (lane_index() / 4); }
  REPRISE_DEVICE const Attender& attender_of(int own) const {
    return params_.attenders[tile_.first + min(row_of(own) / group_, tile_.count - 1)];
  }

  const AttendParams& params_;
  const AttentionTile& tile_;
  int group_;
  int warp_ = uniform_warp_index();
  // Of the segments that this block has ended. Of four lanes with the same rows, each keeps one's.
  Float2 statistics_ = {kNoScore, 0};
  // Of the current segment. A total has only the lane's own positions.
  float peaks_[2 * Tiles], totals_[2 * Tiles];
  Sums sums_[Tiles][kValues / 8];
  Sums scores_[Tiles][kOctets];
};

/// Starts copying a tile's queries, and zeros up to a whole warp's rows.
template <int Size>
REPRISE_DEVICE void fetch_queries(const AttendParams& params, const AttentionTile& tile,
                                  int warp_rows, SharedRows<Size> target) {
  constexpr int kPieces = SharedRows<Size>::kPieces;
  const int group = params.heads / params.kv_heads;
  const int rows = tile.count * group;
  const int piece = thread_index() % kPieces;
  for (int row = thread_index() / kPieces; row < (rows + warp_rows - 1) / warp_rows * warp_rows;
       row += thread_count() / kPieces) {
    const int64_t token = params.attenders[tile.first + min(row / group, tile.count - 1)].token;
    const int64_t head = (token * params.heads) + (block_x() * group) + (row % group);
    copy_async(target.at(row, piece), params.queries + (head * params.kv.head_size) + (8 * piece),
               row < rows && 8 * piece < params.kv.head_size);
  }
}

/// Values are copied while keys are multiplied, and the next keys while values are.
template <int Size, int Tiles, int Threads>
REPRISE_DEVICE void attend(const AttendParams& params) {
  using Warp = AttendingWarp<Size, Tiles>;
  constexpr int kPositions = Warp::kPositions;
  const AttentionTile tile = params.tiles[block_y()];
  if (tile.count == 0) return;
  const int size = params.kv.head_size;
  const SharedRows<Size> keys{shared_memory()};
  const SharedRows<Warp::kValues> values{keys.at(kPositions, 0)};
  const SharedRows<Size> queries{values.at(kPositions, 0)};
  const auto fetch = [&](auto target, const HalfBits* source, int first, int columns) {
    target.template fetch<kPositions, Threads>(source, size, tile.end - first, columns);
  };

  int first = tile.begin / kPositions * kPositions;
  const HalfBits* page = params.kv.keys(tile.table, block_x(), first);
  fetch_queries(params, tile, 16 * Tiles, queries);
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
      const int first_value = block_z() * Warp::kValues;
      fetch(values, page + params.kv.values_offset() + first_value, first, size - first_value);
      if (warp.has_rows()) warp.score(queries, keys);
      wait_for_copies<0>();
      __syncthreads();
      page = next_page;
      if (next < tile.end) fetch(keys, page, next, size);
      if (!warp.has_rows()) continue;
      if (first < tile.common_begin || next > tile.common_end) warp.mask(first);
      warp.weigh();
      warp.add(values);
    }
    if (warp.has_rows()) warp.end_segment(segment);
  }
}

// By the largest head, and the rows of a block.
REPRISE_KERNEL(attend_64_64, 128, AttendParams) {
  attend<64, 1, 128>(params);
}
REPRISE_KERNEL(attend_64_128, 128, AttendParams) {
  attend<64, 2, 128>(params);
}
REPRISE_KERNEL(attend_128_64, 128, AttendParams) {
  attend<128, 1, 128>(params);
}
REPRISE_KERNEL(attend_128_128, 128, AttendParams) {
  attend<128, 2, 128>(params);
}
REPRISE_KERNEL(attend_256_64, 128, AttendParams) {
  attend<256, 1, 128>(params);
}
REPRISE_KERNEL(attend_256_128, 256, AttendParams) {
  attend<256, 1, 256>(params);
}
REPRISE_KERNEL(attend_512_64, 128, AttendParams) {
  attend<512, 1, 128>(params);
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
  const auto add = [&](int slot) {
    sums = Merge(statistics, load<Float2>(statistics_in(slot)))(sums, load<Float4>(sums_in(slot)));
  };
  if (attender.carry_from >= 0) add(attender.carry_from);
#pragma unroll 8
  for (int index = 0; index < attender.slots; ++index) add(attender.first_slot + index);
  if (attender.carry_to >= 0) {
    if (column % params.head_size == 0) store(statistics_in(attender.carry_to), statistics);
    return store(sums_in(attender.carry_to), sums);
  }
  if (params.sinks != nullptr) statistics.y += exp2((params.sinks[head] * kLog2E) - statistics.x);
  store(params.output[attender.token] + column, sums * reciprocal(statistics.y));
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
