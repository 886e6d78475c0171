// Kernels over one vector of floats. Included once for each Highway target.
#if defined(REPRISE_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_VECTOR_INL
#undef REPRISE_VECTOR_INL
#else
#define REPRISE_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "engine/native/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, kMaxLanes>;
using Floats = hn::Vec<FloatTag>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Ints = hn::Vec<IntTag>;
using Half = hwy::float16_t;

constexpr FloatTag kFloats;
constexpr IntTag kInts;
constexpr size_t kLanes = hn::MaxLanes(kFloats);

/// Asks for a line as far as the second-level cache, which can wait for more lines at once than the
/// first. That makes reading from memory a third faster on Zen 4.
HWY_INLINE void prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
}

/// Loads a vector of `float`, `Half`, `hwy::bfloat16_t` or `int8_t` as floats.
template <class T>
HWY_INLINE Floats load_floats(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, from);
  } else if constexpr (std::is_same_v<T, int8_t>) {
    const auto bytes = hn::LoadU(hn::Rebind<T, FloatTag>(), from);
    return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, bytes));
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, FloatTag>(), from));
  }
}

/// 2 to the power of `x - whole`, within 3 parts in a million where that is from -100 to 100.
HWY_INLINE Floats power_of_two(Floats x, float whole = 0) {
  // Adding this rounds to a whole number, and leaves that number in the low bits.
  const Floats shifter = hn::Set(kFloats, 0x1.8p23F - whole);
  const Floats shifted = hn::Add(x, shifter);
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, shifter));
  // Fitted for the least relative error from -1/2 to 1/2.
  Floats sum = hn::Set(kFloats, 0.0095828635F);
  for (const float coefficient : {0.055906458F, 0.24024099F, 0.69312419F, 1.0F}) {
    sum = hn::MulAdd(sum, fraction, hn::Set(kFloats, coefficient));
  }
  const Ints exponent = hn::ShiftLeft<23>(hn::BitCast(kInts, shifted));
  return hn::BitCast(kFloats, hn::Add(hn::BitCast(kInts, sum), exponent));
}

inline void rms_norm(const float* input, const float* weight, float epsilon, size_t size,
                     float* out) {
  Floats squares = hn::Zero(kFloats);
  for (size_t i = 0; i < size; i += kLanes) {
    const Floats x = load_floats(input + i);
    squares = hn::MulAdd(x, x, squares);
  }
  const float mean = hn::ReduceSum(kFloats, squares) / static_cast<float>(size);
  const Floats scale = hn::Set(kFloats, 1 / std::sqrt(mean + epsilon));
  for (size_t i = 0; i < size; i += kLanes) {
    const Floats unit = hn::Mul(load_floats(input + i), scale);
    hn::StoreU(hn::Mul(unit, load_floats(weight + i)), kFloats, out + i);
  }
}

/// x * sigmoid(gate)
HWY_INLINE Floats gated(Floats x, Floats gate) {
  const Floats limit = hn::Set(kFloats, 100);
  const Floats exponent = hn::Mul(gate, hn::Set(kFloats, -std::numbers::log2e_v<float>));
  const Floats decay = power_of_two(hn::Clamp(exponent, hn::Neg(limit), limit));
  return hn::Div(x, hn::Add(decay, hn::Set(kFloats, 1)));
}

// The usual form with tanh, which is a sigmoid of twice its argument.
HWY_INLINE Floats gelu_of(Floats x) {
  const Floats slope =
      hn::MulAdd(hn::Mul(x, x), hn::Set(kFloats, 0.07135482F), hn::Set(kFloats, 1.5957691F));
  return gated(x, hn::Mul(x, slope));
}

inline void glu(arch::Glu kind, float* gate, const float* up, size_t size) {
  const Floats limit = hn::Set(kFloats, 7);
  for (size_t i = 0; i < size; i += kLanes) {
    Floats x = load_floats(gate + i);
    Floats y = load_floats(up + i);
    if (kind == arch::Glu::kSquaredRelu) {
      x = y = hn::Max(x, hn::Zero(kFloats));
    } else if (kind == arch::Glu::kClamped) {
      x = hn::Min(x, limit);
      x = gated(x, hn::Mul(x, hn::Set(kFloats, 1.702F)));
      y = hn::Add(hn::Clamp(y, hn::Neg(limit), limit), hn::Set(kFloats, 1));
    } else {
      x = kind == arch::Glu::kGelu ? gelu_of(x) : gated(x, x);
    }
    hn::StoreU(hn::Mul(x, y), kFloats, gate + i);
  }
}

inline void sigmoid_gate(float* values, const float* gates, size_t size) {
  for (size_t i = 0; i < size; i += kLanes)
    hn::StoreU(gated(load_floats(values + i), load_floats(gates + i)), kFloats, values + i);
}

inline void gelu(float* values, size_t size) {
  for (size_t i = 0; i < size; i += kLanes)
    hn::StoreU(gelu_of(load_floats(values + i)), kFloats, values + i);
}

inline void tanh(float* values, size_t size) {
  for (size_t i = 0; i < size; i += kLanes) {
    const Floats x = load_floats(values + i);
    const Floats above_minus_one = gated(hn::Set(kFloats, 2), hn::Add(x, x));
    hn::StoreU(hn::Sub(above_minus_one, hn::Set(kFloats, 1)), kFloats, values + i);
  }
}

inline void to_f16(const float* input, size_t size, uint16_t* out) {
  const hn::Rebind<Half, FloatTag> halves;
  const hn::RebindToUnsigned<decltype(halves)> bits;
  const Floats largest = hn::Set(kFloats, 65504);
  for (size_t i = 0; i < size; i += kLanes) {
    const Floats finite = hn::Clamp(load_floats(input + i), hn::Neg(largest), largest);
    hn::StoreU(hn::BitCast(bits, hn::DemoteTo(halves, finite)), bits, out + i);
  }
}

/// Loads numbers whose squares are finite.
HWY_INLINE Floats load_bounded(const float* from) {
  const Floats largest = hn::Set(kFloats, 1e15F);
  return hn::Clamp(load_floats(from), hn::Neg(largest), largest);
}

/// Rounds `input` to integers in which `measure` is `level`, and returns what 1 then stands for.
template <class Integer>
HWY_INLINE float to_levels(const float* input, size_t size, float measure, float level,
                           Integer* out) {
  const hn::Rebind<Integer, FloatTag> narrow;
  measure = std::max(1e-10F, measure);
  const Floats factor = hn::Set(kFloats, level / measure);
  for (size_t i = 0; i < size; i += kLanes) {
    const Ints levels = hn::NearestInt(hn::Mul(load_bounded(input + i), factor));
    hn::StoreU(hn::DemoteTo(narrow, levels), narrow, out + i);
  }
  return measure / level;
}

inline float to_i16(const float* input, size_t size, int16_t* out) {
  Floats squares = hn::Zero(kFloats);
  for (size_t i = 0; i < size; i += kLanes)
    squares = hn::MulAdd(load_bounded(input + i), load_bounded(input + i), squares);
  return to_levels(input, size, std::sqrt(hn::ReduceSum(kFloats, squares)), kI16Length, out);
}

inline float to_i8(const float* input, size_t size, int8_t* out) {
  Floats peaks = hn::Zero(kFloats);
  for (size_t i = 0; i < size; i += kLanes)
    peaks = hn::Max(peaks, hn::Abs(load_bounded(input + i)));
  return to_levels(input, size, hn::ReduceMax(kFloats, peaks), 127, out);
}

// Pease's form, in which every stage pairs neighbours. A size that is no power of two goes in
// blocks.
inline void hadamard(float* values, size_t size) {
  const size_t block = size_t{1} << static_cast<unsigned>(std::countr_zero(size));
  const Floats norm = hn::Set(kFloats, 1 / std::sqrt(static_cast<float>(block)));
  alignas(64) float spare[kMaxHeadSize];
  for (float* part = values; part < values + size; part += block) {
    float* from = part;
    float* to = spare;
    for (size_t mixed = 1; mixed < block; mixed *= 2, std::swap(from, to)) {
      for (size_t i = 0; i < block; i += 2 * kLanes) {
        const Floats low = load_floats(from + i);
        const Floats high = load_floats(from + i + kLanes);
        const Floats even = hn::ConcatEven(kFloats, high, low);
        const Floats odd = hn::ConcatOdd(kFloats, high, low);
        hn::StoreU(hn::Add(even, odd), kFloats, to + (i / 2));
        hn::StoreU(hn::Sub(even, odd), kFloats, to + ((block + i) / 2));
      }
    }
    for (size_t i = 0; i < block; i += kLanes)
      hn::StoreU(hn::Mul(load_floats(from + i), norm), kFloats, part + i);
  }
}

}  // namespace reprise::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
