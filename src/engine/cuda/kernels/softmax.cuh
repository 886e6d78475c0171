// What the kernels for attention share: all but their two products.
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

/// What turns a row's sums into its result. `statistics` are those of all its positions.
REPRISE_DEVICE float normalizer(const AttentionOutput& output, int head, Float2 statistics) {
  if (output.sinks != nullptr) statistics.y += exp2((output.sinks[head] * kLog2E) - statistics.x);
  return reciprocal(statistics.y);
}

/// F16 rows in shared memory, in pieces of 16 bytes. For `wgmma` they go in groups of eight, which
/// have `swizzled` rows for each 64 columns.
template <int Columns, bool ForWgmma = false>
struct SharedRows {
  static constexpr int kPieces = Columns / 8;
  static constexpr int kGroupBytes = 16 * Columns;

  REPRISE_DEVICE std::byte* at(int row, int piece) const {
    if constexpr (ForWgmma)
      return first + (row / 8 * kGroupBytes) + (piece / 8 * 1024) + swizzled(row % 8, piece % 8);
    return first + (row * AttentionShape::row_bytes(Columns)) + (16 * piece);
  }

  /// Starts copying a `Count` of rows. Those from `rows` on are zeros, and so are the columns from
  /// `columns` on: what lies there may not be numbers.
  template <int Count, int Threads>
  REPRISE_DEVICE void fetch(const HalfBits* source, int stride, int rows, int columns) const {
    if constexpr (Threads % kPieces != 0)
      return fetch_each<Threads>(Count, rows, columns,
                                 [=](int row) { return source + (row * stride); });
    constexpr int kRowsAtOnce = Threads / kPieces;
    const auto row = static_cast<int>(threadIdx.x % Threads / kPieces);
    const auto piece = static_cast<int>(threadIdx.x % kPieces);
    source += (row * stride) + (8 * piece);
    rows = 8 * piece < columns ? rows - row : 0;
#pragma unroll
    for (int i = 0; i < Count; i += kRowsAtOnce, source += kRowsAtOnce * stride)
      copy_async(at(row + i, piece), source, i < rows);
  }

  /// The same for rows that are anywhere. `source_of` is asked only for the first `rows`.
  template <int Threads>
  REPRISE_DEVICE void fetch_each(int count, int rows, int columns, const auto& source_of) const {
#pragma nounroll
    for (int index = thread_index() % Threads; index < count * kPieces; index += Threads) {
      const int row = index / kPieces;
      const int piece = index % kPieces;
      copy_async(at(row, piece), source_of(min(row, rows - 1)) + (8 * piece),
                 row < rows && 8 * piece < columns);
    }
  }

  std::byte* first;
};

/// One warp's rows, in so many `Tiles` of 16, on their way through a segment. A lane has the rows
/// `lane / 4` and eight further of each tile. The sums of earlier segments wait in registers if
/// it `Keeps` them, and otherwise in the rows' slots. With several `Parts`, all warps have the same
/// rows, and each a part of the values' columns.
template <int Size, int Tiles, bool Keeps = false, int Parts = 1>
class SoftmaxWarp {
 public:
  static constexpr int kPositions = AttentionShape{Size}.positions();
  static constexpr int kValues = AttentionShape{Size}.values() / Parts;

  REPRISE_DEVICE SoftmaxWarp(const AttendParams& params, const AttentionTile& tile)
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

  /// Hides from each row the positions from `first` that it does not see.
  REPRISE_DEVICE void mask(int first) {
    if (first >= tile_.common_begin && first + kPositions <= tile_.common_end) return;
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
      fades_[own] = exp2(peaks_[own] - peak);
      peaks_[own] = peak;
      totals_[own] *= fades_[own];
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i) {
        const float weight = exp2(scores[i / 2][half + (i % 2)] - peak);
        scores[i / 2][half + (i % 2)] = weight;
        totals_[own] += weight;
      }
    }
  }

  /// Brings the sums so far to the scale of the latest weights.
  REPRISE_DEVICE void fade() {
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
#pragma unroll
      for (int i = 0; i < kValues / 4; ++i)
        sums_[own / 2][i / 2][(own % 2 * 2) + (i % 2)] *= fades_[own];
    }
  }

  /// Merges the segment's sums with this block's earlier ones, and puts them where they wait. After
  /// a whole tile's last segment, it writes the results.
  REPRISE_DEVICE void end_segment(int segment) {
    const bool is_first = segment == tile_.begin / kSegmentTokens;
    const bool is_last =
        params_.output.rows.first != nullptr && tile_.end <= (segment + 1) * kSegmentTokens;
#pragma unroll
    for (int own = 0; own < 2 * Tiles; ++own) {
      const int keeper = (lane_index() / 4 * 4) + own;
      Float2 statistics = shuffle(statistics_, keeper);
      const Merge merge(statistics, Float2{peaks_[own], warp_reduce<Add, 4>(totals_[own])});
      if (lane_index() == keeper) statistics_ = statistics;
      const bool is_real = row_of(own) < tile_.count * group_;
      if constexpr (Keeps) {
#pragma unroll
        for (int i = 0; i < kValues / 8; ++i) kept_[own][i] = merge(kept_[own][i], sum(own, i));
        if (is_last && is_real) write_result(own, statistics, 0, kept_[own]);
      } else if (is_real) {
        merge_with_slot(own, segment, merge, statistics, is_first, is_last);
      }
    }
  }

 protected:
  static constexpr int kOctets = kPositions / 8;

  REPRISE_DEVICE int first_row() const { return Parts > 1 ? 0 : 16 * Tiles * warp_; }
  REPRISE_DEVICE int part() const { return Parts > 1 ? warp_ : block_z(); }

  /// The results of two `mma` lie as the first operand of one does.
  REPRISE_DEVICE Word4 weights(int tile, int step) const {
    const Sums& low = scores_[tile][2 * step];
    const Sums& high = scores_[tile][(2 * step) + 1];
    return {pack_halves(low[0], low[1]), pack_halves(low[2], low[3]), pack_halves(high[0], high[1]),
            pack_halves(high[2], high[3])};
  }

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes): the products add to them.
  Sums sums_[Tiles][kValues / 8];
  Sums scores_[Tiles][kOctets];
  // NOLINTEND(misc-non-private-member-variables-in-classes)

 private:
  static constexpr int kBatch = kValues / 8 % 16 == 0 ? 16 : std::min(kValues / 8, 12);

  REPRISE_DEVICE int row_of(int own) const { return first_row() + (8 * own) + (lane_index() / 4); }
  REPRISE_DEVICE int head_of(int own) const {
    return (block_x() * group_) + (row_of(own) % group_);
  }
  REPRISE_DEVICE const Attender& attender_of(int own) const {
    return params_.attenders[tile_.first + min(row_of(own) / group_, tile_.count - 1)];
  }
  REPRISE_DEVICE int column_of(int octet) const {
    return (part() * kValues) + (8 * octet) + (2 * (lane_index() % 4));
  }
  REPRISE_DEVICE Float2 sum(int own, int octet) const {
    const Sums& both = sums_[own / 2][octet];
    return {both[own % 2 * 2], both[(own % 2 * 2) + 1]};
  }

  REPRISE_DEVICE void merge_with_slot(int own, int segment, const Merge& merge, Float2 statistics,
                                      bool is_first, bool is_last) const {
    const Attender& attender = attender_of(own);
    const int slot = attender.first_slot +
                     max(0, min(segment - (attender.begin / kSegmentTokens), attender.slots - 1));
    const int head = (slot * params_.heads) + head_of(own);
    if (lane_index() % 4 == 0 && part() == 0) store(&params_.sums.statistics[head], statistics);
    float* target = params_.sums.values + (head * params_.sums.stride) + column_of(0);
#pragma unroll
    for (int first = 0; first < kValues / 8; first += kBatch) {
      // A load after a store would have to wait for it.
      Float2 pairs[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (!is_first) pairs[i] = load<Float2>(target + (8 * (first + i)));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        pairs[i] = merge(pairs[i], sum(own, first + i));
        if (!is_last) store(target + (8 * (first + i)), pairs[i]);
      }
      if (is_last) write_result(own, statistics, first, pairs);
    }
  }

  template <int Count>
  REPRISE_DEVICE void write_result(int own, Float2 statistics, int first_octet,
                                   const Float2 (&pairs)[Count]) const {
    const int size = params_.kv.head_size;
    const float factor = normalizer(params_.output, head_of(own), statistics);
    float* target = params_.output.rows[attender_of(own).token] + (head_of(own) * size);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int column = column_of(first_octet + i);
      if (column < size) store(target + column, pairs[i] * factor);
    }
  }

  const AttendParams& params_;
  const AttentionTile& tile_;
  int group_;
  int warp_ = uniform_warp_index();
  // Of the segments that this block has ended. Of four lanes with the same rows, each keeps one's.
  Float2 statistics_ = {kNoScore, 0};
  Float2 kept_[2 * Tiles][Keeps ? kValues / 8 : 1] = {};
  // Of the current segment. A total has only the lane's own positions.
  float peaks_[2 * Tiles], totals_[2 * Tiles], fades_[2 * Tiles];
};

/// Starts copying a tile's queries, and zeros up to a multiple of `unit` rows.
template <int Threads, class Target>
REPRISE_DEVICE void fetch_queries(const AttendParams& params, const AttentionTile& tile, int unit,
                                  Target target) {
  const int group = params.heads / params.kv_heads;
  const int rows = tile.count * group;
  target.template fetch_each<Threads>(
      (rows + unit - 1) / unit * unit, rows, params.kv.head_size, [&](int row) {
        const int64_t token = params.attenders[tile.first + (row / group)].token;
        const int64_t head = (token * params.heads) + (block_x() * group) + (row % group);
        return params.queries + (head * params.kv.head_size);
      });
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
