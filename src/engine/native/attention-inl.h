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

/// No weight is smaller than 2 to this power, which keeps slow denormal numbers out of the sums.
constexpr float kLeastExponent = -60;
constexpr size_t kRowsAtOnce = 6;
constexpr size_t kVectorsAtOnce =
    std::min<size_t>(HWY_REGISTERS >= 32 ? 4 : 2, kPageTokens / kLanes);

/// `Item` is `Half` for F16 pages, and `int8_t` for Q8_0.
template <class Item>
HWY_INLINE const Item* keys_at(const AttentionSegment& segment, size_t position) {
  const std::byte* page =
      segment.pages[((segment.index * kSegmentTokens) + position) / kPageTokens];
  return reinterpret_cast<const Item*>(page + segment.head_offset);
}

template <class Item>
HWY_INLINE const Item* values_at(const AttentionSegment& segment, size_t position) {
  constexpr ggml_type kType = sizeof(Item) == 1 ? GGML_TYPE_Q8_0 : GGML_TYPE_F16;
  return keys_at<Item>(segment, position) + (key_bytes(kType, segment.head_size) / sizeof(Item));
}

/// For each position of a page, the scale of a dimension of these keys or values.
HWY_INLINE const Half* scales_of(const int8_t* items, size_t head_size, size_t dimension) {
  return reinterpret_cast<const Half*>(items + (kPageTokens * head_size)) +
         (dimension / kBlockColumns * kPageTokens);
}

/// How many of the segment's positions a row sees.
HWY_INLINE size_t visible(const AttentionSegment& segment, const AttentionRow& row) {
  return std::min(row.end - (segment.index * kSegmentTokens), kSegmentTokens);
}

/// A block of sums in registers. Both halves of attention are the same product: a scalar of each
/// row times a line of stored numbers, added up line by line.
template <size_t kRows, size_t kVectors>
struct Sums {
  Floats sums[kRows][kVectors];

  HWY_INLINE Sums() {
    for (auto& row : sums) {
      for (Floats& sum : row) sum = hn::Zero(kFloats);
    }
  }

  /// `next` is the same place in the lines that will be needed after these. Quantised lines have a
  /// `scale(line, vector)`.
  template <class Item, class Scale = std::nullptr_t>
  HWY_INLINE void add(const float* const (&scalars)[kRows], size_t first, size_t count,
                      const Item* lines, size_t stride, const Item* next, Scale scale = {}) {
    for (size_t i = 0; i < count; ++i) {
      Floats line[kVectors];
      for (size_t v = 0; v < kVectors; ++v) {
        if (v * kLanes * sizeof(Item) % 64 == 0) hwy::Prefetch(next + (i * stride) + (v * kLanes));
        line[v] = load_floats(lines + (i * stride) + (v * kLanes));
        if constexpr (sizeof(Item) == 1) line[v] = hn::Mul(line[v], scale(i, v));
      }
      HWY_UNROLL(8)
      for (size_t r = 0; r < kRows; ++r) {
        const Floats scalar = hn::Set(kFloats, scalars[r][first + i]);
        for (size_t v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(scalar, line[v], sums[r][v]);
      }
    }
  }

  /// Scores the positions of a page from `column` on.
  template <class Item>
  HWY_INLINE void add_keys(const float* const (&queries)[kRows], size_t head_size, const Item* keys,
                           size_t column, const Item* next) {
    if constexpr (sizeof(Item) == 1) {
      for (size_t first = 0; first < head_size; first += kBlockColumns) {
        Floats scales[kVectors];
        for (size_t v = 0; v < kVectors; ++v)
          scales[v] = load_floats(scales_of(keys, head_size, first) + column + (v * kLanes));
        hwy::Prefetch(scales_of(next, head_size, first) + column);
        const size_t at = (first * kPageTokens) + column;
        add(queries, first, kBlockColumns, keys + at, kPageTokens, next + at,
            [&](size_t /*line*/, size_t v) { return scales[v]; });
      }
    } else {
      add(queries, 0, head_size, keys + column, kPageTokens, next + column);
    }
  }

  /// Weighs `count` positions of a page, which starts at `page`, in the dimensions from `first` on.
  template <class Item>
  HWY_INLINE void add_values(const float* const (&weights)[kRows], size_t page, size_t count,
                             size_t head_size, const Item* values, size_t first, const Item* next) {
    if constexpr (sizeof(Item) == 1) {
      float scales[ceil_div(kVectors * kLanes, kBlockColumns)][kPageTokens];
      for (size_t dimension = first; float* block : scales) {
        for (size_t i = 0; i < kPageTokens; i += kLanes) {
          if (i % 32 == 0) hwy::Prefetch(scales_of(next, head_size, dimension) + i);
          hn::StoreU(load_floats(scales_of(values, head_size, dimension) + i), kFloats, block + i);
        }
        dimension += kBlockColumns;
      }
      add(weights, page, count, values + first, head_size, next + first, [&](size_t i, size_t v) {
        return hn::Set(kFloats, scales[v * kLanes / kBlockColumns][i]);
      });
    } else {
      add(weights, page, count, values + first, head_size, next + first);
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
  const size_t padded = hwy::RoundUpTo(seen, kLanes);
  std::fill(scores + seen, scores + padded, std::numeric_limits<float>::lowest());

  Floats peaks = load_floats(scores);
  HWY_UNROLL(4)
  for (size_t i = kLanes; i < padded; i += kLanes) peaks = hn::Max(peaks, load_floats(scores + i));
  // A whole number is subtracted for free.
  const float peak = hn::GetLane(hn::Ceil(hn::MaxOfLanes(kFloats, peaks)));
  const Floats least = hn::Set(kFloats, peak + kLeastExponent);
  Floats sums = hn::Zero(kFloats);
  HWY_UNROLL(4)
  for (size_t i = 0; i < padded; i += kLanes) {
    const Floats weights = power_of_two(hn::Max(load_floats(scores + i), least), peak);
    hn::StoreU(weights, kFloats, scores + i);
    sums = hn::Add(sums, weights);
  }
  std::fill(scores + seen, scores + count, 0.0F);
  peak_and_sum[0] = peak;
  peak_and_sum[1] = hn::ReduceSum(kFloats, sums);
}

/// Sums the values of `count` positions in the dimensions from `first` on.
template <class Item, size_t kRows, size_t kVectors = kVectorsAtOnce>
HWY_INLINE void sum_values(const AttentionSegment& segment, const float* const (&weights)[kRows],
                           size_t count, float* const (&partials)[kRows], size_t first = 0) {
  for (; first + (kVectors * kLanes) <= segment.head_size; first += kVectors * kLanes) {
    Sums<kRows, kVectors> sums;
    for (size_t page = 0; page < count; page += kPageTokens) {
      sums.add_values(weights, page, std::min(kPageTokens, count - page), segment.head_size,
                      values_at<Item>(segment, page), first,
                      values_at<Item>(segment, std::min(page + kPageTokens, count - 1)));
    }
    sums.store(partials, first);
  }
  if constexpr (kVectors * kLanes > (sizeof(Item) == 1 ? kBlockColumns : kMaxLanes))
    sum_values<Item, kRows, kVectors / 2>(segment, weights, count, partials, first);
}

template <class Item, size_t kRows = kRowsAtOnce>
HWY_NOINLINE void attend_tiles(const AttentionSegment& segment,
                               std::span<const AttentionRow> rows) {
  // Few rows wait for memory, and read it faster in whole lines.
  constexpr size_t kVectors = std::min(kVectorsAtOnce * (kRows <= 2 ? 2 : 1), kPageTokens / kLanes);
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
    for (size_t first = 0; first < count; first += kVectors * kLanes) {
      const size_t column = first % kPageTokens;
      const Item* next = first - column + kPageTokens < count
                             ? keys_at<Item>(segment, first + kPageTokens)
                             : values_at<Item>(segment, 0);
      Sums<kRows, kVectors> sums;
      sums.add_keys(queries, segment.head_size, keys_at<Item>(segment, first), column, next);
      sums.store(scores, first);
    }
    for (size_t r = 0; r < kRows; ++r) {
      weigh(scores[r], visible(segment, rows[r]), count, partials[r] + segment.head_size);
    }
    sum_values<Item, kRows, kVectors>(segment, scores, count, partials);
  }
  if constexpr (kRows > 1) {
    if (!rows.empty()) attend_tiles<Item, kRows - 1>(segment, rows);
  }
}

inline void attend(const AttentionSegment& segment, std::span<const AttentionRow> rows) {
  if (segment.type == GGML_TYPE_F16) return attend_tiles<Half>(segment, rows);
  attend_tiles<int8_t>(segment, rows);
}

template <size_t kRows>
void heed(const AttentionSegment& segment, std::span<const AttentionRow> rows, size_t count,
          float* shares) {
  for (; rows.size() >= kRows; rows = rows.subspan(kRows)) {
    const float* queries[kRows];
    for (size_t r = 0; r < kRows; ++r) queries[r] = rows[r].query;
    for (size_t first = 0; first < count; first += kVectorsAtOnce * kLanes) {
      const Half* keys = keys_at<Half>(segment, first);
      Sums<kRows, kVectorsAtOnce> scores;
      scores.add_keys(queries, segment.head_size, keys, first % kPageTokens, keys);
      for (size_t v = 0, at = first; v < kVectorsAtOnce && at < count; ++v, at += kLanes) {
        Floats sum = hn::LoadN(kFloats, shares + at, count - at);
        for (size_t r = 0; r < kRows; ++r) {
          const float* peak_and_sum = rows[r].partial + segment.head_size;
          const Floats exponent = hn::Sub(scores.sums[r][v], hn::Set(kFloats, peak_and_sum[0]));
          sum = hn::MulAdd(power_of_two(hn::Max(exponent, hn::Set(kFloats, kLeastExponent))),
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
