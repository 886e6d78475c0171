// The two products of attention, for each type of page. Included once for each Highway target.
#if defined(REPRISE_PAGE_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_PAGE_SUMS_INL
#undef REPRISE_PAGE_SUMS_INL
#else
#define REPRISE_PAGE_SUMS_INL
#endif

#include <hwy/highway.h>

#include <concepts>

#include "engine/native/kernels.h"
#include "engine/native/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

/// `Item` is `Half` for F16 pages, and these for I16 and Q8_0.
using Pair = int32_t;
using BytePair = int16_t;
using PairTag = hn::Repartition<int16_t, FloatTag>;
constexpr PairTag kPairs;

template <class Item>
constexpr ggml_type kPageType = std::is_same_v<Item, Half>   ? GGML_TYPE_F16
                                : std::is_same_v<Item, Pair> ? GGML_TYPE_I16
                                                             : GGML_TYPE_Q8_0;

/// For each position of a page, the scale of these keys or values.
template <std::integral Item>
HWY_INLINE const float* scales_of(const Item* items, size_t head_size) {
  return reinterpret_cast<const float*>(items +
                                        (scales_offset(kPageType<Item>, head_size) / sizeof(Item)));
}

HWY_INLINE hn::Vec<PairTag> load_pairs(const Pair* from) {
  return hn::BitCast(kPairs, hn::LoadU(kInts, from));
}

HWY_INLINE hn::Vec<PairTag> load_pairs(const BytePair* from) {
  const hn::Rebind<int8_t, PairTag> bytes;
  return hn::PromoteTo(kPairs, hn::LoadU(bytes, reinterpret_cast<const int8_t*>(from)));
}

/// A block of sums in registers. Both halves of attention are the same product: a scalar of each
/// row times a line of stored numbers, added up line by line.
template <class Item, size_t kRows, size_t kVectors>
struct Sums {
  Floats sums[kRows][kVectors];

  HWY_INLINE Sums() {
    for (auto& row : sums) {
      for (Floats& sum : row) sum = hn::Zero(kFloats);
    }
  }

  /// `next` is the same place in the lines that will be needed after these.
  HWY_INLINE void add(const float* const (&scalars)[kRows], size_t first, size_t count,
                      const Item* lines, size_t stride, const Item* next) {
    for (size_t i = 0; i < count; ++i) {
      Floats line[kVectors];
      for (size_t v = 0; v < kVectors; ++v) {
        if (v * kLanes * sizeof(Item) % 64 == 0) prefetch(next + (i * stride) + (v * kLanes));
        line[v] = load_floats(lines + (i * stride) + (v * kLanes));
      }
      HWY_UNROLL(8)
      for (size_t r = 0; r < kRows; ++r) {
        const Floats scalar = hn::Set(kFloats, scalars[r][first + i]);
        for (size_t v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(scalar, line[v], sums[r][v]);
      }
    }
  }

  /// Scores the positions of a page from `column` on.
  HWY_INLINE void add_keys(const float* const (&queries)[kRows], size_t head_size, const Item* keys,
                           size_t column, const Item* next) {
    add(queries, 0, head_size, keys + column, kPageTokens, next + column);
  }

  /// Weighs `count` positions of a page, which starts at `page`, in the dimensions from `first` on.
  HWY_INLINE void add_values(const float* const (&weights)[kRows], size_t page, size_t count,
                             size_t head_size, const Item* values, size_t first, const Item* next) {
    add(weights, page, count, values + first, head_size, next + first);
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

/// The same in integers, two products to a lane. The scalars are floats only in name: each holds
/// the bits of a `Pair`, and after a row's last one stands the row's scale.
template <std::integral Item, size_t kRows, size_t kVectors>
struct Sums<Item, kRows, kVectors> {
  Ints sums[kRows][kVectors];
  Ints spare[kRows][kVectors];  // Only NEON uses these.
  Floats line_scales[kVectors];
  const float* row_scales[kRows];

  HWY_INLINE Sums() {
    for (size_t v = 0; v < kVectors; ++v) {
      line_scales[v] = hn::Set(kFloats, 1);
      for (size_t r = 0; r < kRows; ++r) sums[r][v] = spare[r][v] = hn::Zero(kInts);
    }
  }

  HWY_INLINE void add(const float* const (&scalars)[kRows], size_t first, size_t count,
                      const Item* lines, size_t stride, const Item* next) {
    for (size_t i = 0; i < count; ++i) {
      hn::Vec<PairTag> line[kVectors];
      for (size_t v = 0; v < kVectors; ++v) {
        if (v * kLanes * sizeof(Item) % 64 == 0) prefetch(next + (i * stride) + (v * kLanes));
        line[v] = load_pairs(lines + (i * stride) + (v * kLanes));
      }
      HWY_UNROLL(8)
      for (size_t r = 0; r < kRows; ++r) {
        const auto scalar = hn::BitCast(kPairs, hn::Set(kFloats, scalars[r][first + i]));
        for (size_t v = 0; v < kVectors; ++v)
          sums[r][v] =
              hn::ReorderWidenMulAccumulate(kInts, scalar, line[v], sums[r][v], spare[r][v]);
      }
    }
  }

  HWY_INLINE void add_keys(const float* const (&queries)[kRows], size_t head_size, const Item* keys,
                           size_t column, const Item* next) {
    for (size_t at = column; at < column + (kVectors * kLanes); at += 16)
      prefetch(scales_of(next, head_size) + at);
    add(queries, 0, head_size / 2, keys + column, kPageTokens, next + column);
    for (size_t v = 0; v < kVectors; ++v)
      line_scales[v] = load_floats(scales_of(keys, head_size) + column + (v * kLanes));
    for (size_t r = 0; r < kRows; ++r) row_scales[r] = queries[r] + (head_size / 2);
  }

  /// The values' scales are in the weights already.
  HWY_INLINE void add_values(const float* const (&weights)[kRows], size_t page, size_t count,
                             size_t head_size, const Item* values, size_t first, const Item* next) {
    add(weights, page / 2, ceil_div(count, size_t{2}), values + first, head_size, next + first);
    for (size_t r = 0; r < kRows; ++r) row_scales[r] = weights[r] + (kSegmentTokens / 2);
  }

  HWY_INLINE void store(float* const (&rows)[kRows], size_t offset) const {
    HWY_UNROLL(8)
    for (size_t r = 0; r < kRows; ++r) {
      const Floats scale = hn::Set(kFloats, *row_scales[r]);
      for (size_t v = 0; v < kVectors; ++v) {
        const Floats sum =
            hn::ConvertTo(kFloats, hn::RearrangeToOddPlusEven(sums[r][v], spare[r][v]));
        hn::StoreU(hn::Mul(hn::Mul(sum, line_scales[v]), scale), kFloats,
                   rows[r] + offset + (v * kLanes));
      }
    }
  }
};

}  // namespace reprise::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
