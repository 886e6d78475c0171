// Matrix products. Included once for each Highway target.
#if defined(REPRISE_MULTIPLY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_MULTIPLY_INL
#undef REPRISE_MULTIPLY_INL
#else
#define REPRISE_MULTIPLY_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/native/kernels.h"
#include "engine/native/unpack-inl.h"
#include "engine/native/vector-inl.h"
#include "engine/quants/level_tables.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
/// Without VNNI, x86 multiplies bytes into sums of 16 bits.
constexpr bool kHasShortSums = HWY_ARCH_X86 && !kHasVnni;
constexpr uint8_t kQ8Offset = kHasVnni ? 128 : 0;

using Totals = Floats[kPanelVectors];

/// The first tokens of a product wait for memory, so they ask for the weights well ahead.
HWY_INLINE void prefetch_weights(const void* from, size_t size) {
  constexpr size_t kAhead = 8192;
  for (size_t line = 0; line < size; line += 64) {
    prefetch(static_cast<const std::byte*>(from) + kAhead + line);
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
    Ints halves[2] = {hn::Zero(kInts), hn::Zero(kInts)};
    for (size_t i = 0; i < kBlockColumns; i += kLanes) {
      const Ints levels = hn::NearestInt(hn::Mul(load_floats(x + i), factor));
      hn::StoreU(hn::DemoteTo(narrow, levels), narrow, blocks->values.data() + i);
      halves[2 * i / kBlockColumns] = hn::Add(halves[2 * i / kBlockColumns], levels);
    }
    const int32_t first = hn::ReduceSum(kInts, halves[0]);
    const int32_t second = hn::ReduceSum(kInts, halves[1]);
    blocks->scale = largest / 127;
    blocks->sum = static_cast<float>(first + second);
    blocks->half_sums = {static_cast<float>(first), static_cast<float>(second)};
    blocks->q8_start = -kQ8Offset * (first + second);
  }
}

HWY_INLINE void store_totals(const PanelProduct& product, size_t token, const Totals& totals) {
  float* output = product.output + (token * product.output_stride);
  for (size_t v = 0; v < kPanelVectors; ++v) hn::StoreU(totals[v], kFloats, output + (v * kLanes));
}

/// One block of a panel, unpacked once for many tokens.
template <Packing kPacking>
class WeightBlock {
 public:
  HWY_INLINE WeightBlock(const uint8_t* header, const uint8_t* block,
                         const quants::LevelTables* tables) {
    for (size_t v = 0; v < kPanelVectors; ++v) {
      read_scales(header, reinterpret_cast<const int8_t*>(block) + (v * kLanes), v);
      HWY_UNROLL(8)
      for (size_t quad = 0; quad < kBlockQuads; ++quad)
        levels_[quad][v] = values_of(read_quad<kPacking>(block, quad, v, tables), tables);
    }
  }

  template <size_t kTokens>
  HWY_INLINE void add_to(Totals* totals, const ActivationBlock* input) const {
    HWY_UNROLL(2)
    for (size_t part = 0; part < kParts; ++part) {
      Ints sums[kTokens][kPanelVectors];
      HWY_UNROLL(8)
      for (size_t t = 0; t < kTokens; ++t) {
        for (Ints& sum : sums[t]) sum = hn::Set(kInts, kIsQ8 && kHasVnni ? input[t].q8_start : 0);
      }
      HWY_UNROLL(8)
      for (size_t quad = 0; quad < kPartQuads; quad += kRunQuads)
        add_run(sums, input, (part * kPartQuads) + quad);
      HWY_UNROLL(8)
      for (size_t t = 0; t < kTokens; ++t) {
        const Floats sum = hn::Set(kFloats, kParts == 1 ? input[t].sum : input[t].half_sums[part]);
        for (size_t v = 0; v < kPanelVectors; ++v) {
          const Floats scaled = hn::Mul(hn::ConvertTo(kFloats, sums[t][v]), scales_[part][v]);
          const Floats dot = kIsQ8 ? scaled : hn::MulAdd(minimums_[part][v], sum, scaled);
          totals[t][v] = hn::MulAdd(dot, hn::Set(kFloats, input[t].scale), totals[t][v]);
        }
      }
    }
  }

 private:
  static constexpr bool kHasTable = kPacking.value_bits > 0;
  static constexpr size_t kBits = kHasTable ? kPacking.value_bits : kPacking.bits;
  // Whether the weights are multiplied as Q8_0's are, which needs no minimum. Short sums are faster
  // with small unsigned numbers.
  static constexpr bool kIsQ8 = kBits == 8 || (kHasTable && !kHasShortSums);
  static constexpr size_t kParts = kPacking.block_parts;
  static constexpr size_t kPartQuads = kBlockQuads / kParts;
  // As many as short sums hold the products of.
  static constexpr size_t kRunQuads =
      kHasShortSums && !kIsQ8 ? std::min(kPartQuads, size_t{128} >> kBits) : 1;

  HWY_INLINE void read_scales(const uint8_t* header, const int8_t* factors, size_t v) {
    const auto read = [&](size_t field, size_t factor) {
      const Floats number = read_header<kPacking.scale>(header, field, v);
      if constexpr (kPacking.factor_bytes() == 0) return number;
      return hn::Mul(number, load_floats(factors + (factor * kPanelRows)));
    };
    const Floats lowest = hn::Set(kFloats, -0.5F * (1U << kBits));
    for (size_t part = 0; part < kParts; ++part) {
      scales_[part][v] = read(0, part);
      minimums_[part][v] = kPacking.has_minimum ? read(1, 1) : hn::Mul(scales_[part][v], lowest);
    }
  }

  static HWY_INLINE Bytes values_of(Bytes levels, const quants::LevelTables* tables) {
    if constexpr (!kHasTable) return levels;
    const Bytes values = hn::BitCast(kBytes, hn::LoadDup128(kSignedBytes, tables->values.data()));
    const Bytes offset = hn::Set(kBytes, kIsQ8 ? kQ8Offset : 1U << (kBits - 1));
    return hn::TableLookupBytes(hn::Add(values, offset), levels);
  }

  static HWY_INLINE auto spread_quad(const ActivationBlock& input, size_t quad) {
    int32_t four = 0;
    std::memcpy(&four, &input.values[4 * quad], sizeof four);
    return hn::BitCast(kSignedBytes, hn::Set(kInts, four));
  }

  // x86 multiplies unsigned bytes by signed ones. A Q8 weight hands its sign to the activation.
  static HWY_INLINE auto short_products(Bytes levels, hn::Vec<decltype(kSignedBytes)> values) {
    if constexpr (!kIsQ8) return hn::SatWidenMulPairwiseAdd(kShorts, levels, values);
    const auto weights = hn::BitCast(kSignedBytes, levels);
    return hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, hn::Abs(weights)),
                                      hn::IfNegativeThenNegOrUndefIfZero(weights, values));
  }

  // Adds to each lane the dot product of `kRunQuads` quads, from `first` on.
  template <size_t kTokens>
  HWY_INLINE void add_run(Ints (&sums)[kTokens][kPanelVectors], const ActivationBlock* input,
                          size_t first) const {
    hn::Vec<decltype(kShorts)> pairs[kTokens][kPanelVectors];
    HWY_UNROLL(8)
    for (size_t i = 0; i < kRunQuads; ++i) {
      HWY_UNROLL(8)
      for (size_t t = 0; t < kTokens; ++t) {
        const auto values = spread_quad(input[t], first + i);
        for (size_t v = 0; v < kPanelVectors; ++v) {
          const Bytes levels = levels_[first + i][v];
          Ints& sum = sums[t][v];
          if constexpr (kHasShortSums) {
            const auto products = short_products(levels, values);
            pairs[t][v] = i == 0 ? products : hn::Add(pairs[t][v], products);
            if (i + 1 == kRunQuads)
              sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, pairs[t][v], hn::Set(kShorts, 1)));
          } else if constexpr (kHasVnni) {
            sum = hn::SumOfMulQuadAccumulate(kInts, levels, values, sum);
          } else {
            sum = hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kSignedBytes, levels), values, sum);
          }
        }
      }
    }
  }

  Bytes levels_[kBlockQuads][kPanelVectors];
  Floats scales_[kParts][kPanelVectors];
  Floats minimums_[kParts][kPanelVectors];
};

/// Takes up to `kMost` tokens, from `first` on.
template <Packing kPacking, size_t kMost>
HWY_NOINLINE void multiply_blocks(const PanelProduct& product, size_t first) {
  // A dot product takes some cycles, so several tokens' go side by side.
  constexpr size_t kAtOnce = kHasShortSums ? 2 : 4;
  const size_t count = kMost == 1 ? 1 : std::min(kMost, product.tokens - first);
  const size_t blocks = product.columns / kBlockColumns;
  const quants::LevelTables* tables =
      kPacking.value_bits > 0 ? &quants::level_tables_of(product.type) : nullptr;
  Totals totals[kMost];
  for (size_t t = 0; t < count; ++t) {
    for (Floats& total : totals[t]) total = hn::Zero(kFloats);
  }
  const auto* next = reinterpret_cast<const uint8_t*>(product.panel);
  const uint8_t* header = nullptr;
  for (size_t b = 0; b < blocks; ++b, next += kPacking.block_bytes() * kPanelRows) {
    if (first == 0) prefetch_weights(next, (4 + kPacking.block_bytes()) * kPanelRows);
    if (b % kPacking.group_blocks == 0)
      header = std::exchange(next, next + (kPacking.header_bytes() * kPanelRows));
    const WeightBlock<kPacking> block(header, next, tables);
    const ActivationBlock* tile = product.blocks + (first * blocks) + (b * kTileTokens);
    for (size_t t = 0; t < count; tile += blocks * kTileTokens) {
      const ActivationBlock* input = tile;
      const size_t end = std::min(t + kTileTokens, count);
      HWY_UNROLL(1)
      for (; t + kAtOnce <= end; t += kAtOnce, input += kAtOnce)
        block.template add_to<kAtOnce>(totals + t, input);
      if constexpr (kAtOnce > 1) {
        HWY_UNROLL(1)
        for (; t < end; ++t, ++input) block.template add_to<1>(totals + t, input);
      }
    }
  }
  for (size_t t = 0; t < count; ++t) store_totals(product, first + t, totals[t]);
}

template <ggml_type kType>
void multiply_quantized(const PanelProduct& product) {
  constexpr size_t kTokens = 8 * kTileTokens;
  if (product.tokens == 1) return multiply_blocks<packing_of(kType), 1>(product, 0);
  for (size_t first = 0; first < product.tokens; first += kTokens)
    multiply_blocks<packing_of(kType), kTokens>(product, first);
}

/// Takes the tokens from `first` on, as many at a time as the registers have sums for, and the rest
/// with a narrower tile.
template <class Weight, size_t kTokens = HWY_REGISTERS >= 32 ? 8 : 6>
HWY_NOINLINE void multiply_floats(const PanelProduct& product, size_t first = 0) {
  for (; first + kTokens <= product.tokens; first += kTokens) {
    Totals totals[kTokens];
    for (Totals& token : totals) {
      for (Floats& total : token) total = hn::Zero(kFloats);
    }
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
    HWY_UNROLL(8)
    for (size_t t = 0; t < kTokens; ++t) store_totals(product, first + t, totals[t]);
  }
  if constexpr (kTokens > 1) {
    if (first < product.tokens) multiply_floats<Weight, kTokens - 1>(product, first);
  }
}

inline void multiply(const PanelProduct& product) {
  // clang-format off
  switch (product.type) {
    case GGML_TYPE_F32: return multiply_floats<float>(product);
    case GGML_TYPE_F16: return multiply_floats<Half>(product);
    case GGML_TYPE_BF16: return multiply_floats<hwy::bfloat16_t>(product);
    case GGML_TYPE_Q3_K: return multiply_quantized<GGML_TYPE_Q3_K>(product);
    case GGML_TYPE_Q4_0: return multiply_quantized<GGML_TYPE_Q4_0>(product);
    case GGML_TYPE_Q4_1: return multiply_quantized<GGML_TYPE_Q4_1>(product);
    case GGML_TYPE_Q4_K: return multiply_quantized<GGML_TYPE_Q4_K>(product);
    case GGML_TYPE_Q5_0: return multiply_quantized<GGML_TYPE_Q5_0>(product);
    case GGML_TYPE_Q5_1: return multiply_quantized<GGML_TYPE_Q5_1>(product);
    case GGML_TYPE_Q5_K: return multiply_quantized<GGML_TYPE_Q5_K>(product);
    case GGML_TYPE_Q6_K: return multiply_quantized<GGML_TYPE_Q6_K>(product);
    case GGML_TYPE_IQ3_XXS: return multiply_quantized<GGML_TYPE_IQ3_XXS>(product);
    case GGML_TYPE_IQ3_S: return multiply_quantized<GGML_TYPE_IQ3_S>(product);
    case GGML_TYPE_IQ4_NL: return multiply_quantized<GGML_TYPE_IQ4_NL>(product);
    case GGML_TYPE_IQ4_XS: return multiply_quantized<GGML_TYPE_IQ4_XS>(product);
    case GGML_TYPE_MXFP4: return multiply_quantized<GGML_TYPE_MXFP4>(product);
    default: return multiply_quantized<GGML_TYPE_Q8_0>(product);
  }
  // clang-format on
}

}  // namespace reprise::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
