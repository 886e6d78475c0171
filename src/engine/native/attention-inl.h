// Attention straight over the cache's pages. Included once for each Highway target.
#if defined(REPRISE_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_ATTENTION_INL
#undef REPRISE_ATTENTION_INL
#else
#define REPRISE_ATTENTION_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/native/kernels.h"
#include "engine/native/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

constexpr size_t kRowsAtOnce = 6;
constexpr size_t kVectorsAtOnce =
    std::min<size_t>(HWY_REGISTERS >= 32 ? 4 : 2, kPageTokens / kLanes);

using Half = hwy::float16_t;

HWY_INLINE const Half* keys_at(const AttentionSegment& segment, size_t position) {
  const std::byte* page =
      segment.pages[((segment.index * kSegmentTokens) + position) / kPageTokens];
  return reinterpret_cast<const Half*>(page + segment.head_offset);
}

HWY_INLINE const Half* values_at(const AttentionSegment& segment, size_t position) {
  return keys_at(segment, position) + (kPageTokens * segment.head_size);
}

/// How many of the segment's positions a row sees.
HWY_INLINE size_t visible(const AttentionSegment& segment, const AttentionRow& row) {
  return std::min(row.end - (segment.index * kSegmentTokens), kSegmentTokens);
}

/// A block of sums in registers. Both halves of attention are the same product: a scalar of each
/// row times a line of F16 numbers, added up line by line.
template <size_t kRows, size_t kVectors>
struct Sums {
  Floats sums[kRows][kVectors];

  HWY_INLINE Sums() {
    for (auto& row : sums) {
      for (Floats& sum : row) sum = hn::Zero(kFloats);
    }
  }

  /// `next` is the same place in the lines that will be needed after these.
  HWY_INLINE void add(const float* const (&scalars)[kRows], size_t first, size_t count,
                      const Half* lines, size_t stride, const Half* next) {
    for (size_t i = 0; i < count; ++i) {
      Floats line[kVectors];
      for (size_t v = 0; v < kVectors; ++v) {
        if (v * kLanes % 32 == 0) hwy::Prefetch(next + (i * stride) + (v * kLanes));
        line[v] = load_floats(lines + (i * stride) + (v * kLanes));
      }
      HWY_UNROLL(8)
      for (size_t r = 0; r < kRows; ++r) {
        const Floats scalar = hn::Set(kFloats, scalars[r][first + i]);
        for (size_t v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(scalar, line[v], sums[r][v]);
      }
    }
  }

  HWY_INLINE void store(float* const (&rows)[kRows], size_t offset) const {
    HWY_UNROLL(8)
    for (size_t r = 0; r < kRows; ++r) {
      for (size_t v = 0; v < kVectors; ++v) {
        hn::StoreU(sums[r][v], kFloats, rows[r] + offset + (v * kLanes));
      }
    }
  }
};

/// Turns a row's first `seen` scores into weights, and the rest up to `count` into zeros. Adding a
/// zero changes no bit of a sum, so a row is not affected by what its neighbours see.
HWY_INLINE void weigh(float* scores, size_t seen, size_t count, float* peak_and_sum) {
  // Smaller weights are dropped, which also keeps slow denormal numbers out of the sums.
  constexpr float kLeastExponent = -60;
  const size_t padded = hwy::RoundUpTo(count, kLanes);
  std::fill(scores + seen, scores + padded, std::numeric_limits<float>::lowest());

  Floats peaks = load_floats(scores);
  for (size_t i = kLanes; i < padded; i += kLanes) peaks = hn::Max(peaks, load_floats(scores + i));
  const Floats peak = hn::MaxOfLanes(kFloats, peaks);
  Floats sums = hn::Zero(kFloats);
  for (size_t i = 0; i < padded; i += kLanes) {
    const Floats exponent = hn::Sub(load_floats(scores + i), peak);
    const Floats weights = hn::IfThenElseZero(hn::Gt(exponent, hn::Set(kFloats, kLeastExponent)),
                                              power_of_two(exponent));
    hn::StoreU(weights, kFloats, scores + i);
    sums = hn::Add(sums, weights);
  }
  peak_and_sum[0] = hn::GetLane(peak);
  peak_and_sum[1] = hn::ReduceSum(kFloats, sums);
}

/// Sums the values of `count` positions in the dimensions from `first` on.
template <size_t kRows, size_t kVectors = kVectorsAtOnce>
HWY_INLINE void sum_values(const AttentionSegment& segment, const float* const (&weights)[kRows],
                           size_t count, float* const (&partials)[kRows], size_t first = 0) {
  for (; first + (kVectors * kLanes) <= segment.head_size; first += kVectors * kLanes) {
    Sums<kRows, kVectors> sums;
    for (size_t page = 0; page < count; page += kPageTokens) {
      const size_t next = std::min(page + kPageTokens, count - 1);
      sums.add(weights, page, std::min(kPageTokens, count - page), values_at(segment, page) + first,
               segment.head_size, values_at(segment, next) + first);
    }
    sums.store(partials, first);
  }
  if constexpr (kVectors > 1)
    sum_values<kRows, kVectors / 2>(segment, weights, count, partials, first);
}

template <size_t kRows>
HWY_NOINLINE void attend_tiles(const AttentionSegment& segment,
                               std::span<const AttentionRow> rows) {
  alignas(64) float buffer[kRows][kSegmentTokens + kMaxLanes];
  for (; rows.size() >= kRows; rows = rows.subspan(kRows)) {
    const float* queries[kRows];
    float* scores[kRows];
    float* partials[kRows];
    for (size_t r = 0; r < kRows; ++r) {
      queries[r] = rows[r].query;
      scores[r] = buffer[r];
      partials[r] = rows[r].partial;
    }
    const size_t count = visible(segment, rows[kRows - 1]);
    for (size_t first = 0; first < count; first += kVectorsAtOnce * kLanes) {
      const size_t column = first % kPageTokens;
      const Half* next = first - column + kPageTokens < count
                             ? keys_at(segment, first + kPageTokens)
                             : values_at(segment, 0);
      Sums<kRows, kVectorsAtOnce> sums;
      sums.add(queries, 0, segment.head_size, keys_at(segment, first) + column, kPageTokens,
               next + column);
      sums.store(scores, first);
    }
    for (size_t r = 0; r < kRows; ++r) {
      weigh(scores[r], visible(segment, rows[r]), count, partials[r] + segment.head_size);
    }
    sum_values<kRows>(segment, scores, count, partials);
  }
  if constexpr (kRows > 1) {
    if (!rows.empty()) attend_tiles<kRows - 1>(segment, rows);
  }
}

inline void attend(const AttentionSegment& segment, std::span<const AttentionRow> rows) {
  attend_tiles<kRowsAtOnce>(segment, rows);
}

template <size_t kRows>
void heed(const AttentionSegment& segment, std::span<const AttentionRow> rows, size_t count,
          float* shares) {
  for (; rows.size() >= kRows; rows = rows.subspan(kRows)) {
    const float* queries[kRows];
    for (size_t r = 0; r < kRows; ++r) queries[r] = rows[r].query;
    for (size_t first = 0; first < count; first += kVectorsAtOnce * kLanes) {
      const Half* keys = keys_at(segment, first) + (first % kPageTokens);
      Sums<kRows, kVectorsAtOnce> scores;
      scores.add(queries, 0, segment.head_size, keys, kPageTokens, keys);
      for (size_t v = 0, at = first; v < kVectorsAtOnce && at < count; ++v, at += kLanes) {
        Floats sum = hn::LoadN(kFloats, shares + at, count - at);
        for (size_t r = 0; r < kRows; ++r) {
          const float* peak_and_sum = rows[r].partial + segment.head_size;
          const Floats exponent = hn::Sub(scores.sums[r][v], hn::Set(kFloats, peak_and_sum[0]));
          sum = hn::MulAdd(power_of_two(hn::Max(exponent, hn::Set(kFloats, -60))),
                           hn::Set(kFloats, 1 / peak_and_sum[1]), sum);
        }
        hn::StoreN(sum, kFloats, shares + at, count - at);
      }
    }
  }
  if constexpr (kRows > 1) {
    if (!rows.empty()) heed<kRows - 1>(segment, rows, count, shares);
  }
}

inline void turn_keys(uint16_t* x, uint16_t* y, float cosine, float sine) {
  float turned[2][kPageTokens];
  for (size_t i = 0; i < kPageTokens; i += kLanes) {
    const Floats a = load_floats(reinterpret_cast<const Half*>(x) + i);
    const Floats b = load_floats(reinterpret_cast<const Half*>(y) + i);
    const Floats c = hn::Set(kFloats, cosine);
    const Floats s = hn::Set(kFloats, sine);
    hn::StoreU(hn::NegMulAdd(b, s, hn::Mul(a, c)), kFloats, turned[0] + i);
    hn::StoreU(hn::MulAdd(a, s, hn::Mul(b, c)), kFloats, turned[1] + i);
  }
  to_f16(turned[0], kPageTokens, x);
  to_f16(turned[1], kPageTokens, y);
}

inline void merge(float* total, const float* partial, size_t head_size) {
  const float peak = std::max(total[head_size], partial[head_size]);
  const auto rescaling = [&](const float* part) {
    return power_of_two(hn::Set(kFloats, std::max(part[head_size] - peak, -60.0F)));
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
