// The two products of attention, for each type of page. Included once for each Highway target.
#if defined(REPRISE_PAGE_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_PAGE_SUMS_INL
#undef REPRISE_PAGE_SUMS_INL
#else
#define REPRISE_PAGE_SUMS_INL
#endif

#include <hwy/highway.h>

#include "engine/native/kernels.h"
#include "engine/native/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

/// `Item` is `Half` for F16 pages, `int8_t` for Q8_0, and this for I16.
using Pair = int32_t;
using PairTag = hn::Repartition<int16_t, FloatTag>;
constexpr PairTag kPairs;

template <class Item>
constexpr ggml_type kPageType =
    sizeof(Item) == 1 ? GGML_TYPE_Q8_0 : (sizeof(Item) == 2 ? GGML_TYPE_F16 : GGML_TYPE_I16);

/// For each position of a page, the scale of a dimension of these keys or values.
HWY_INLINE const Half* scales_of(const int8_t* items, size_t head_size, size_t dimension) {
  return reinterpret_cast<const Half*>(items + scales_offset(GGML_TYPE_Q8_0, head_size)) +
         (dimension / kBlockColumns * kPageTokens);
}

HWY_INLINE const float* scales_of(const Pair* items, size_t head_size) {
  return reinterpret_cast<const float*>(items +
                                        (scales_offset(GGML_TYPE_I16, head_size) / sizeof(Pair)));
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

  /// `next` is the same place in the lines that will be needed after these. Quantised lines have a
  /// `scale(line, vector)`.
  template <class Scale = std::nullptr_t>
  HWY_INLINE void add(const float* const (&scalars)[kRows], size_t first, size_t count,
                      const Item* lines, size_t stride, const Item* next, Scale scale = {}) {
    for (size_t i = 0; i < count; ++i) {
      Floats line[kVectors];
      for (size_t v = 0; v < kVectors; ++v) {
        if (v * kLanes * sizeof(Item) % 64 == 0) prefetch(next + (i * stride) + (v * kLanes));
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
  HWY_INLINE void add_keys(const float* const (&queries)[kRows], size_t head_size, const Item* keys,
                           size_t column, const Item* next) {
    if constexpr (sizeof(Item) == 1) {
      for (size_t first = 0; first < head_size; first += kBlockColumns) {
        Floats scales[kVectors];
        for (size_t v = 0; v < kVectors; ++v)
          scales[v] = load_floats(scales_of(keys, head_size, first) + column + (v * kLanes));
        prefetch(scales_of(next, head_size, first) + column);
        const size_t at = (first * kPageTokens) + column;
        add(queries, first, kBlockColumns, keys + at, kPageTokens, next + at,
            [&](size_t /*line*/, size_t v) { return scales[v]; });
      }
    } else {
      add(queries, 0, head_size, keys + column, kPageTokens, next + column);
    }
  }

  /// Weighs `count` positions of a page, which starts at `page`, in the dimensions from `first` on.
  HWY_INLINE void add_values(const float* const (&weights)[kRows], size_t page, size_t count,
                             size_t head_size, const Item* values, size_t first, const Item* next) {
    if constexpr (sizeof(Item) == 1) {
      float scales[ceil_div(kVectors * kLanes, kBlockColumns)][kPageTokens];
      for (size_t dimension = first; float* block : scales) {
        for (size_t i = 0; i < kPageTokens; i += kLanes) {
          if (i % 32 == 0) prefetch(scales_of(next, head_size, dimension) + i);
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

/// The same in integers, two products to a lane. The scalars are floats only in name: each holds
/// the bits of a `Pair`, and after a row's last one stands the row's scale.
template <size_t kRows, size_t kVectors>
struct Sums<Pair, kRows, kVectors> {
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
                      const Pair* lines, size_t stride, const Pair* next) {
    for (size_t i = 0; i < count; ++i) {
      hn::Vec<PairTag> line[kVectors];
      for (size_t v = 0; v < kVectors; ++v) {
        if (v * kLanes * sizeof(Pair) % 64 == 0) prefetch(next + (i * stride) + (v * kLanes));
        line[v] = hn::BitCast(kPairs, hn::LoadU(kInts, lines + (i * stride) + (v * kLanes)));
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

  HWY_INLINE void add_keys(const float* const (&queries)[kRows], size_t head_size, const Pair* keys,
                           size_t column, const Pair* next) {
    for (size_t at = column; at < column + (kVectors * kLanes); at += 16)
      prefetch(scales_of(next, head_size) + at);
    add(queries, 0, head_size / 2, keys + column, kPageTokens, next + column);
    for (size_t v = 0; v < kVectors; ++v)
      line_scales[v] = load_floats(scales_of(keys, head_size) + column + (v * kLanes));
    for (size_t r = 0; r < kRows; ++r) row_scales[r] = queries[r] + (head_size / 2);
  }

  /// The values' scales are in the weights already.
  HWY_INLINE void add_values(const float* const (&weights)[kRows], size_t page, size_t count,
                             size_t head_size, const Pair* values, size_t first, const Pair* next) {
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
