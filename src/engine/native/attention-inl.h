// Attention straight over the cache's pages. Included once for each Highway target.
#if defined(REPRISE_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_ATTENTION_INL
#undef REPRISE_ATTENTION_INL
#else
#define REPRISE_ATTENTION_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/native/kernels.h"
#include "engine/native/page_sums-inl.h"
#include "engine/native/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

/// No weight is smaller than 2 to this power, which keeps slow denormal numbers out of the sums.
constexpr float kLeastExponent = -60;
constexpr size_t kRowsAtOnce = 6;
constexpr size_t kVectorsAtOnce = HWY_REGISTERS >= 32 ? 4 : 2;

/// Few rows wait for memory, and read it faster in whole lines.
constexpr size_t vectors_for(size_t rows) {
  return kVectorsAtOnce * (rows <= 2 ? 2 : 1);
}

template <class Item>
HWY_INLINE const Item* keys_at(const AttentionSegment& segment, size_t position) {
  return reinterpret_cast<const Item*>(
      segment.head.at((segment.index * kSegmentTokens) + position));
}

template <class Item>
HWY_INLINE const Item* values_at(const AttentionSegment& segment, size_t position) {
  const size_t bytes = part_bytes(kPageType<Item>, segment.head_size);
  if (segment.values == nullptr) return keys_at<Item>(segment, position) + (bytes / sizeof(Item));
  return reinterpret_cast<const Item*>(segment.values + (position / kPageTokens * bytes));
}

/// Some positions, counted from their segment's start.
struct Range {
  size_t begin;
  size_t end;
};

HWY_INLINE Range visible(const AttentionSegment& segment, const AttentionRow& row) {
  const size_t start = segment.index * kSegmentTokens;
  return {row.begin - std::min(row.begin, start), std::min(row.end - start, kSegmentTokens)};
}

// Here and below, `all` starts a page and has every position that a row of the tile sees.

/// Scores a few more positions than `all`.
template <class Item, size_t kRows>
HWY_INLINE void score(const AttentionSegment& segment, std::span<const AttentionRow> rows,
                      Range all, float* const (&scores)[kRows]) {
  constexpr size_t kVectors = std::min(vectors_for(kRows), kPageTokens / kLanes);
  const float* queries[kRows];
  for (size_t r = 0; r < kRows; ++r) queries[r] = rows[r].query;
  for (size_t first = all.begin; first < all.end; first += kVectors * kLanes) {
    const size_t column = first % kPageTokens;
    const Item* next = first - column + kPageTokens < all.end
                           ? keys_at<Item>(segment, first + kPageTokens)
                           : values_at<Item>(segment, all.begin);
    if constexpr (std::integral<Item>) {
      for (size_t at = column; at < column + (kVectors * kLanes); at += 16)
        prefetch(scales_of(values_at<Item>(segment, first), segment.head_size) + at);
    }
    Sums<Item, kRows, kVectors> sums;
    sums.add_keys(queries, segment.head_size, keys_at<Item>(segment, first), column, next);
    sums.store(scores, first);
  }
}

/// Turns a row's `seen` scores into weights, and the rest of `all` into zeros. Adding a zero
/// changes no bit of a sum, so a row is not affected by what its neighbours see.
HWY_INLINE void weigh(float* scores, Range seen, Range all, float* peak_and_sum) {
  const size_t first = hwy::RoundDownTo(seen.begin, kLanes);
  const size_t padded = hwy::RoundUpTo(seen.end, kLanes);
  std::fill(scores + first, scores + seen.begin, std::numeric_limits<float>::lowest());
  std::fill(scores + seen.end, scores + padded, std::numeric_limits<float>::lowest());

  Floats peaks = load_floats(scores + first);
  HWY_UNROLL(4)
  for (size_t i = first + kLanes; i < padded; i += kLanes)
    peaks = hn::Max(peaks, load_floats(scores + i));
  // A whole number is subtracted for free.
  const float peak = hn::GetLane(hn::Ceil(hn::MaxOfLanes(kFloats, peaks)));
  const Floats least = hn::Set(kFloats, peak + kLeastExponent);
  Floats sums = hn::Zero(kFloats);
  HWY_UNROLL(4)
  for (size_t i = first; i < padded; i += kLanes) {
    const Floats weights = power_of_two(hn::Max(load_floats(scores + i), least), peak);
    hn::StoreU(weights, kFloats, scores + i);
    sums = hn::Add(sums, weights);
  }
  std::fill(scores + all.begin, scores + seen.begin, 0.0F);
  std::fill(scores + seen.end, scores + all.end, 0.0F);
  peak_and_sum[0] = peak;
  peak_and_sum[1] = hn::ReduceSum(kFloats, sums);
}

/// Turns each row's weights, times their values' scales, into pairs of integers that add up
/// to about `kI16Length`. No sum of values can then overflow.
template <class Item, size_t kRows>
HWY_INLINE void pair_weights(const AttentionSegment& segment, Range all,
                             float* const (&rows)[kRows]) {
  const size_t padded = hwy::RoundUpTo(all.end, kPageTokens);
  alignas(64) float scales[kSegmentTokens];
  for (size_t page = all.begin; page < all.end; page += kPageTokens)
    std::copy_n(scales_of(values_at<Item>(segment, page), segment.head_size), kPageTokens,
                scales + page);
  std::fill(scales + all.end, scales + padded, 0.0F);
  for (float* weights : rows) {
    std::fill(weights + all.end, weights + padded, 0.0F);
    Floats sums[4] = {hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats)};
    for (size_t i = all.begin; i < padded;) {
      for (Floats& sum : sums) {
        sum = hn::MulAdd(load_floats(weights + i), load_floats(scales + i), sum);
        i += kLanes;
      }
    }
    const float total =
        hn::ReduceSum(kFloats, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
    const Floats factor = hn::Set(kFloats, kI16Length / total);
    // Adding this leaves the nearest whole number in the low bits.
    const Floats shifter = hn::Set(kFloats, 0x1p23F);
    const auto whole = [&](size_t i) HWY_ATTR {
      const Floats weighted = hn::Mul(load_floats(weights + i), load_floats(scales + i));
      return hn::BitCast(kPairs, hn::MulAdd(weighted, factor, shifter));
    };
    HWY_UNROLL(2)
    for (size_t i = all.begin; i < padded; i += 2 * kLanes) {
      const auto pairs = hn::ConcatEven(kPairs, whole(i + kLanes), whole(i));
      hn::StoreU(hn::BitCast(kFloats, pairs), kFloats, weights + (i / 2));
    }
    weights[kSegmentTokens / 2] = total / kI16Length;
  }
}

/// Sums the values in the dimensions from `first` on.
template <class Item, size_t kRows, size_t kVectors = vectors_for(kRows)>
HWY_INLINE void sum_values(const AttentionSegment& segment, const float* const (&weights)[kRows],
                           Range all, float* const (&partials)[kRows], size_t first = 0) {
  for (; first + (kVectors * kLanes) <= segment.head_size; first += kVectors * kLanes) {
    Sums<Item, kRows, kVectors> sums;
    for (size_t page = all.begin; page < all.end; page += kPageTokens) {
      sums.add_values(weights, page, std::min(kPageTokens, all.end - page), segment.head_size,
                      values_at<Item>(segment, page), first,
                      values_at<Item>(segment, std::min(page + kPageTokens, all.end - 1)));
    }
    sums.store(partials, first);
  }
  if constexpr (kVectors * kLanes > kMaxLanes)
    sum_values<Item, kRows, kVectors / 2>(segment, weights, all, partials, first);
}

template <class Item, size_t kRows = kRowsAtOnce>
HWY_NOINLINE void attend_tiles(const AttentionSegment& segment,
                               std::span<const AttentionRow> rows) {
  alignas(64) float buffer[kRows][kSegmentTokens + kMaxLanes];
  for (; rows.size() >= kRows; rows = rows.subspan(kRows)) {
    float* scores[kRows];
    float* partials[kRows];
    for (size_t r = 0; r < kRows; ++r) {
      scores[r] = buffer[r];
      partials[r] = rows[r].partial;
    }
    const AttentionRow& earliest =
        *std::ranges::min_element(rows.first(kRows), {}, &AttentionRow::begin);
    const Range all{hwy::RoundDownTo(visible(segment, earliest).begin, kPageTokens),
                    visible(segment, rows[kRows - 1]).end};
    score<Item>(segment, rows, all, scores);
    for (size_t r = 0; r < kRows; ++r) {
      weigh(scores[r], visible(segment, rows[r]), all, partials[r] + segment.head_size);
    }
    if constexpr (std::integral<Item>) pair_weights<Item>(segment, all, scores);
    sum_values<Item, kRows>(segment, scores, all, partials);
  }
  if constexpr (kRows > 1) {
    if (!rows.empty()) attend_tiles<Item, kRows - 1>(segment, rows);
  }
}

inline void attend(const AttentionSegment& segment, std::span<const AttentionRow> rows) {
  if (segment.type == GGML_TYPE_I16) return attend_tiles<Pair>(segment, rows);
  if (segment.type == GGML_TYPE_F16) return attend_tiles<Half>(segment, rows);
  attend_tiles<BytePair>(segment, rows);
}

template <class Item, size_t kRows = kRowsAtOnce>
void add_mass_tiles(const AttentionSegment& segment, std::span<const AttentionRow> rows,
                    size_t count, float* mass) {
  alignas(64) float buffer[kRows][kSegmentTokens + kMaxLanes];
  float* scores[kRows];
  for (size_t r = 0; r < kRows; ++r) scores[r] = buffer[r];
  for (; rows.size() >= kRows; rows = rows.subspan(kRows)) {
    score<Item>(segment, rows, {0, count}, scores);
    for (size_t r = 0; r < kRows; ++r) {
      const Floats peak = hn::Set(kFloats, rows[r].partial[segment.head_size]);
      const Floats share = hn::Set(kFloats, 1 / rows[r].partial[segment.head_size + 1]);
      for (size_t at = 0; at < count; at += kLanes) {
        const Floats exponent = hn::Sub(load_floats(scores[r] + at), peak);
        const Floats weight = power_of_two(hn::Max(exponent, hn::Set(kFloats, kLeastExponent)));
        const Floats sum = hn::MulAdd(weight, share, hn::LoadN(kFloats, mass + at, count - at));
        hn::StoreN(sum, kFloats, mass + at, count - at);
      }
    }
  }
  if constexpr (kRows > 1) {
    if (!rows.empty()) add_mass_tiles<Item, 1>(segment, rows, count, mass);
  }
}

inline void add_attention_mass(const AttentionSegment& segment, std::span<const AttentionRow> rows,
                               size_t count, float* mass) {
  if (segment.type == GGML_TYPE_I16) return add_mass_tiles<Pair>(segment, rows, count, mass);
  if (segment.type == GGML_TYPE_F16) return add_mass_tiles<Half>(segment, rows, count, mass);
  add_mass_tiles<BytePair>(segment, rows, count, mass);
}

inline void merge(float* total, const float* partial, size_t head_size) {
  const float peak = std::max(total[head_size], partial[head_size]);
  const auto rescaling = [&](const float* part) {
    return power_of_two(hn::Set(kFloats, std::max(part[head_size] - peak, kLeastExponent)));
  };
  const Floats kept = rescaling(total);
  const Floats added = rescaling(partial);
  for (size_t i = 0; i < head_size; i += kLanes) {
    const Floats earlier = hn::Mul(load_floats(total + i), kept);
    hn::StoreU(hn::MulAdd(load_floats(partial + i), added, earlier), kFloats, total + i);
  }
  total[head_size] = peak;
  total[head_size + 1] =
      (total[head_size + 1] * hn::GetLane(kept)) + (partial[head_size + 1] * hn::GetLane(added));
}

}  // namespace reprise::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
