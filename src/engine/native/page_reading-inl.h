// What latent and sparse attention do with a page before they attend. Included once for each
// Highway target.
#if defined(REPRISE_PAGE_READING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_PAGE_READING_INL
#undef REPRISE_PAGE_READING_INL
#else
#define REPRISE_PAGE_READING_INL
#endif

#include <cstring>

#include "engine/native/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

/// Transposes a matrix of `Unit`s. A unit of integers is two dimensions of two positions, which is
/// transposed within itself too.
template <class Unit, class Number>
void transpose(const std::byte* from, size_t rows, size_t columns, std::byte* to,
               const std::byte* next) {
  const hn::CappedTag<Unit, kMaxLanes> units;
  const hn::Repartition<Number, decltype(units)> numbers;
  constexpr size_t kSide = hn::MaxLanes(units);
  constexpr size_t kSquareBytes = kSide * kSide * sizeof(Unit);
  for (size_t column = 0; column < columns; column += kSide) {
    for (size_t row = 0; row < rows; row += kSide, next += kSquareBytes) {
      for (size_t line = 0; line < kSquareBytes; line += 64) prefetch(next + line);
      hn::Vec<decltype(units)> lines[kSide];
      hn::Vec<decltype(units)> mixed[kSide];
      for (size_t i = 0; i < kSide; ++i)
        lines[i] =
            hn::LoadU(units, reinterpret_cast<const Unit*>(from) + ((row + i) * columns) + column);
      HWY_UNROLL(4)
      for (size_t done = 1; done < kSide; done *= 2) {
        for (size_t i = 0; i < kSide / 2; ++i) {
          mixed[2 * i] = hn::InterleaveWholeLower(units, lines[i], lines[i + (kSide / 2)]);
          mixed[(2 * i) + 1] = hn::InterleaveWholeUpper(units, lines[i], lines[i + (kSide / 2)]);
        }
        for (size_t i = 0; i < kSide; ++i) lines[i] = mixed[i];
      }
      for (size_t i = 0; i < kSide; ++i) {
        auto line = hn::BitCast(numbers, lines[i]);
        if constexpr (sizeof(Unit) > sizeof(Number))
          line = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(line);
        hn::StoreU(hn::BitCast(units, line), units,
                   reinterpret_cast<Unit*>(to) + ((column + i) * rows) + row);
      }
    }
  }
}

inline void keys_as_values(ggml_type type, size_t head_size, const std::byte* keys,
                           std::byte* values, const std::byte* next) {
  if (type == GGML_TYPE_F16)
    return transpose<uint16_t, uint16_t>(keys, head_size, kPageTokens, values, next);
  const auto pairs =
      type == GGML_TYPE_I16 ? transpose<uint64_t, uint16_t> : transpose<uint32_t, uint8_t>;
  pairs(keys, head_size / 2, kPageTokens / 2, values, next);
  const size_t scales = scales_offset(type, head_size);
  std::memcpy(values + scales, keys + scales, kPageTokens * sizeof(float));
}

template <size_t kHeads = 4>
HWY_INLINE Floats add_block_scores(Floats total, const float* queries, size_t heads, size_t size,
                                   const Half* keys) {
  for (; heads >= kHeads; heads -= kHeads, queries += kHeads * size) {
    Floats sums[kHeads];
    for (Floats& sum : sums) sum = hn::Zero(kFloats);
    for (size_t i = 0; i < size; ++i) {
      const Floats line = load_floats(keys + (i * layers::kPageIndexKeys));
      for (size_t head = 0; head < kHeads; ++head)
        sums[head] = hn::MulAdd(hn::Set(kFloats, queries[(head * size) + i]), line, sums[head]);
    }
    for (const Floats& sum : sums) total = hn::Add(total, hn::Max(sum, hn::Zero(kFloats)));
  }
  if constexpr (kHeads > 1) return add_block_scores<1>(total, queries, heads, size, keys);
  return total;
}

inline void score_blocks(const arch::IndexerSpec& spec, const float* queries, const uint16_t* keys,
                         float* scores) {
  for (size_t first = 0; first < layers::kPageIndexKeys; first += kLanes) {
    hn::StoreU(add_block_scores(hn::Zero(kFloats), queries, spec.heads, spec.head_size,
                                reinterpret_cast<const Half*>(keys) + first),
               kFloats, scores + first);
  }
}

}  // namespace reprise::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
