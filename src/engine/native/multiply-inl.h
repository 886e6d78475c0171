// Matrix products. Included once for each Highway target.
#if defined(REPRISE_MULTIPLY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_MULTIPLY_INL
#undef REPRISE_MULTIPLY_INL
#else
#define REPRISE_MULTIPLY_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstring>

#include "engine/native/kernels.h"
#include "engine/native/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

constexpr size_t kPanelVectors = 2;
constexpr size_t kPanelRows = kPanelVectors * kLanes;
/// As many tokens as the registers have sums for.
constexpr size_t kTokensAtOnce = HWY_REGISTERS >= 32 ? kTileTokens : kTileTokens / 2;

constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
constexpr uint8_t kQ8Offset = kHasVnni ? 128 : 0;
constexpr int32_t kQ4Offset = 8;

constexpr hn::Repartition<int8_t, FloatTag> kSignedBytes;
constexpr hn::Repartition<uint8_t, FloatTag> kBytes;
constexpr hn::Repartition<int16_t, FloatTag> kShorts;
using Bytes = hn::Vec<decltype(kBytes)>;

/// The first tokens of a product wait for memory, so they ask for the weights well ahead.
HWY_INLINE void prefetch_weights(const void* from, size_t size) {
  constexpr size_t kAhead = 4096;
  for (size_t line = 0; line < size; line += 64) {
    hwy::Prefetch(static_cast<const std::byte*>(from) + kAhead + line);
  }
}

inline void quantize(const float* input, size_t size, ActivationBlock* blocks) {
  const hn::Rebind<int8_t, FloatTag> narrow;
  for (const float* x = input; x < input + size; x += kBlockColumns, blocks += kTileTokens) {
    Floats magnitudes = hn::Zero(kFloats);
    for (size_t i = 0; i < kBlockColumns; i += kLanes) {
      magnitudes = hn::Max(magnitudes, hn::Abs(load_floats(x + i)));
    }
    const float largest = hn::ReduceMax(kFloats, magnitudes);
    const Floats factor = hn::Set(kFloats, largest > 1e-30F ? 127 / largest : 0);
    Ints sums = hn::Zero(kInts);
    for (size_t i = 0; i < kBlockColumns; i += kLanes) {
      const Ints levels = hn::NearestInt(hn::Mul(load_floats(x + i), factor));
      hn::StoreU(hn::DemoteTo(narrow, levels), narrow, blocks->values.data() + i);
      sums = hn::Add(sums, levels);
    }
    const int32_t sum = hn::ReduceSum(kInts, sums);
    blocks->scale = largest / 127;
    blocks->q8_start = -kQ8Offset * sum;
    blocks->q4_start = -kQ4Offset * sum;
  }
}

/// Adds to each lane the dot product of its four weights with the four activations at `values`.
template <WeightType kType>
HWY_INLINE Ints add_dot(Bytes weights, const int8_t* values, Ints sums) {
  int32_t four = 0;
  std::memcpy(&four, values, sizeof four);
  const auto activations = hn::BitCast(kSignedBytes, hn::Set(kInts, four));
  const auto signed_weights = hn::BitCast(kSignedBytes, weights);
  if constexpr (kHasVnni) {
    return hn::SumOfMulQuadAccumulate(kInts, weights, activations, sums);
  } else if constexpr (HWY_ARCH_X86) {
    // x86 multiplies unsigned bytes by signed ones. A Q8 weight hands its sign to the activation.
    const auto pairs = kType == WeightType::kQ4
                           ? hn::SatWidenMulPairwiseAdd(kShorts, weights, activations)
                           : hn::SatWidenMulPairwiseAdd(
                                 kShorts, hn::BitCast(kBytes, hn::Abs(signed_weights)),
                                 hn::IfNegativeThenNegOrUndefIfZero(signed_weights, activations));
    return hn::Add(sums, hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(kShorts, 1)));
  } else {
    return hn::SumOfMulQuadAccumulate(kInts, signed_weights, activations, sums);
  }
}

/// The weights of four columns of a block, for one vector of rows.
template <WeightType kType>
HWY_INLINE Bytes load_weights(const uint8_t* block, size_t column, size_t vector) {
  // A Q4 byte holds a column of the block's first half, and above it one of the second half.
  constexpr size_t kStored = kType == WeightType::kQ4 ? kBlockColumns / 2 : kBlockColumns;
  const Bytes bytes =
      hn::LoadU(kBytes, block + (column % kStored * kPanelRows) + (vector * 4 * kLanes));
  if constexpr (kType == WeightType::kQ8) return bytes;
  return column < kStored ? hn::And(bytes, hn::Set(kBytes, 0x0F)) : hn::ShiftRight<4>(bytes);
}

template <WeightType kType>
struct QuantizedTile {
  template <size_t kTokens>
  static HWY_INLINE void add(const PanelProduct& product, size_t first,
                             Floats (&totals)[kTokens][kPanelVectors]) {
    constexpr bool kIsQ4 = kType == WeightType::kQ4;
    constexpr size_t kScaleBytes = kPanelRows * sizeof(hwy::float16_t);
    constexpr size_t kBlockBytes = kScaleBytes + (kPanelRows * kBlockColumns / (kIsQ4 ? 2 : 1));
    const size_t blocks = product.columns / kBlockColumns;
    const auto* block = reinterpret_cast<const uint8_t*>(product.panel);
    const ActivationBlock* input =
        product.blocks + (first / kTileTokens * blocks * kTileTokens) + (first % kTileTokens);

    for (size_t b = 0; b < blocks; ++b, block += kBlockBytes, input += kTileTokens) {
      if (first == 0) prefetch_weights(block, kBlockBytes);
      Ints sums[kTokens][kPanelVectors];
      HWY_UNROLL(8)
      for (size_t t = 0; t < kTokens; ++t) {
        for (Ints& sum : sums[t])
          sum = hn::Set(kInts, kIsQ4 ? input[t].q4_start : input[t].q8_start);
      }
      HWY_UNROLL(8)
      for (size_t column = 0; column < kBlockColumns; column += 4) {
        Bytes weights[kPanelVectors];
        for (size_t v = 0; v < kPanelVectors; ++v) {
          weights[v] = load_weights<kType>(block + kScaleBytes, column, v);
        }
        HWY_UNROLL(8)
        for (size_t t = 0; t < kTokens; ++t) {
          for (size_t v = 0; v < kPanelVectors; ++v) {
            sums[t][v] = add_dot<kType>(weights[v], &input[t].values[column], sums[t][v]);
          }
        }
      }
      for (size_t v = 0; v < kPanelVectors; ++v) {
        const Floats scales =
            load_floats(reinterpret_cast<const hwy::float16_t*>(block) + (v * kLanes));
        HWY_UNROLL(8)
        for (size_t t = 0; t < kTokens; ++t) {
          const Floats scale = hn::Mul(scales, hn::Set(kFloats, input[t].scale));
          totals[t][v] = hn::MulAdd(hn::ConvertTo(kFloats, sums[t][v]), scale, totals[t][v]);
        }
      }
    }
  }
};

template <class Weight>
struct FloatTile {
  template <size_t kTokens>
  static HWY_INLINE void add(const PanelProduct& product, size_t first,
                             Floats (&totals)[kTokens][kPanelVectors]) {
    const auto* column = reinterpret_cast<const Weight*>(product.panel);
    const float* input = product.input + (first * product.input_stride);
    for (size_t c = 0; c < product.columns; ++c, column += kPanelRows) {
      prefetch_weights(column, kPanelRows * sizeof(Weight));
      Floats weights[kPanelVectors];
      for (size_t v = 0; v < kPanelVectors; ++v) weights[v] = load_floats(column + (v * kLanes));
      HWY_UNROLL(8)
      for (size_t t = 0; t < kTokens; ++t) {
        const Floats x = hn::Set(kFloats, input[(t * product.input_stride) + c]);
        for (size_t v = 0; v < kPanelVectors; ++v) {
          totals[t][v] = hn::MulAdd(weights[v], x, totals[t][v]);
        }
      }
    }
  }
};

/// Takes the tokens from `first` on, `kTokens` at a time, and the rest with a narrower tile.
template <class Tile, size_t kTokens = kTokensAtOnce>
HWY_NOINLINE void multiply_tiles(const PanelProduct& product, size_t first = 0) {
  for (; first + kTokens <= product.tokens; first += kTokens) {
    Floats totals[kTokens][kPanelVectors];
    for (auto& token : totals) {
      for (Floats& total : token) total = hn::Zero(kFloats);
    }
    Tile::add(product, first, totals);
    HWY_UNROLL(8)
    for (size_t t = 0; t < kTokens; ++t) {
      float* output = product.output + ((first + t) * product.output_stride);
      for (size_t v = 0; v < kPanelVectors; ++v)
        hn::StoreU(totals[t][v], kFloats, output + (v * kLanes));
    }
  }
  if constexpr (kTokens > 1) {
    if (first < product.tokens) multiply_tiles<Tile, kTokens - 1>(product, first);
  }
}

inline void multiply(const PanelProduct& product) {
  // clang-format off
  switch (product.type) {
    case WeightType::kF32: multiply_tiles<FloatTile<float>>(product); break;
    case WeightType::kF16: multiply_tiles<FloatTile<hwy::float16_t>>(product); break;
    case WeightType::kBF16: multiply_tiles<FloatTile<hwy::bfloat16_t>>(product); break;
    case WeightType::kQ8: multiply_tiles<QuantizedTile<WeightType::kQ8>>(product); break;
    case WeightType::kQ4: multiply_tiles<QuantizedTile<WeightType::kQ4>>(product); break;
  }
  // clang-format on
}

}  // namespace reprise::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
