// Reads the levels and scales of a panel into vectors. Included once for each Highway target.
#if defined(REPRISE_UNPACK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_UNPACK_INL
#undef REPRISE_UNPACK_INL
#else
#define REPRISE_UNPACK_INL
#endif

#include <hwy/highway.h>

#include "engine/native/packing.h"
#include "engine/native/vector-inl.h"
#include "engine/quants/level_tables.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

constexpr size_t kPanelVectors = 2;
constexpr size_t kPanelRows = kPanelVectors * kLanes;
constexpr size_t kPlaneBytes = sizeof(Quad) * kPanelRows;

constexpr hn::Repartition<int8_t, FloatTag> kSignedBytes;
constexpr hn::Repartition<uint8_t, FloatTag> kBytes;
constexpr hn::Repartition<int16_t, FloatTag> kShorts;
using Bytes = hn::Vec<decltype(kBytes)>;

/// Reads the scale (`field` 0) or the minimum (1) of a group, for the rows of vector `v`.
template <ScaleFormat kFormat>
HWY_INLINE Floats read_header(const uint8_t* header, size_t field, size_t v) {
  const size_t at = (field * kPanelRows) + (v * kLanes);
  if constexpr (kFormat == ScaleFormat::kExponent) {
    const auto* from = reinterpret_cast<const int8_t*>(header) + at;
    const Ints exponent = hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, FloatTag>(), from));
    const Ints normal = hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(kInts, 127)));
    // This is the larger only for the two lowest exponents, which are subnormal.
    const Ints subnormal = hn::ShiftLeft<21>(hn::Add(exponent, hn::Set(kInts, 129)));
    return hn::BitCast(kFloats, hn::Max(normal, subnormal));
  } else {
    const Floats number = load_floats(reinterpret_cast<const Half*>(header) + at);
    return kFormat == ScaleFormat::kF16 ? number : hn::Mul(number, hn::Set(kFloats, 0.5F));
  }
}

/// Moves `count` bits of each byte in a plane, and clears the rest. x86 cannot shift bytes.
HWY_INLINE Bytes read_bits(const uint8_t* planes, size_t plane, size_t from, size_t to,
                           size_t count) {
  const auto bits = hn::BitCast(kShorts, hn::LoadU(kBytes, planes + (plane * kPlaneBytes)));
  const auto moved = from > to ? hn::ShiftRightSame(bits, static_cast<int>(from - to))
                               : hn::ShiftLeftSame(bits, static_cast<int>(to - from));
  return hn::And(hn::BitCast(kBytes, moved),
                 hn::Set(kBytes, static_cast<uint8_t>(((1U << count) - 1) << to)));
}

// These targets permute 128 bytes at once, which is four times as fast as a load for each lane.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL

/// Looks up each byte of `codes` in a table of 256.
HWY_INLINE Bytes look_up_bytes(const uint8_t* table, Bytes codes) {
  const auto half = [&](const uint8_t* from) HWY_ATTR {
    return hn::TwoTablesLookupLanes(
        kBytes, hn::Load(kBytes, from), hn::Load(kBytes, from + 64),
        hn::IndicesFromVec(kBytes, hn::And(codes, hn::Set(kBytes, 127))));
  };
  const auto is_high = hn::RebindMask(kBytes, hn::IsNegative(hn::BitCast(kSignedBytes, codes)));
  return hn::IfThenElse(is_high, half(table + 128), half(table));
}

/// Looks up a quad by its code, which leaves other bits above each level's three. The four quads of
/// a plane share all but the last step.
template <size_t kCodeBits>
HWY_INLINE Bytes look_up_quad(const uint8_t* plane, Ints ninths, size_t quad,
                              const quants::LevelTables& tables) {
  const auto each_lane = [](uint32_t four) HWY_ATTR {
    return hn::BitCast(kBytes, hn::Set(kInts, static_cast<int32_t>(four)));
  };
  const Bytes codes = hn::LoadU(kBytes, plane);
  const Bytes lane_starts = hn::And(hn::Iota(kBytes, 0), hn::Set(kBytes, 0xFC));
  const Bytes spread =
      hn::TableLookupBytes(hn::BitCast(kBytes, ninths), hn::And(lane_starts, hn::Set(kBytes, 15)));
  const auto has_ninth = hn::TestBit(spread, each_lane(0x08040201U << (quad / 4 * 4)));
  Bytes pairs[2];
  for (size_t i = 0; i < 2; ++i) {
    const uint8_t* table = tables.codebook_bytes[i].data();
    pairs[i] = look_up_bytes(table, codes);
    if constexpr (kCodeBits == 9)
      pairs[i] = hn::IfThenElse(has_ninth, look_up_bytes(table + 256, codes), pairs[i]);
  }
  // A lane takes its quad's byte from each of `pairs` twice, and shifts the second two down.
  const Bytes from = hn::Add(lane_starts, each_lane(0x40004000U + (quad % 4 * 0x01010101U)));
  const Bytes twice =
      hn::TwoTablesLookupLanes(kBytes, pairs[0], pairs[1], hn::IndicesFromVec(kBytes, from));
  return hn::BitCast(
      kBytes, hn::Shr(hn::BitCast(kShorts, twice), hn::BitCast(kShorts, each_lane(4U << 16U))));
}

#else

/// Looks up a quad by its code, which leaves other bits above each level's three.
template <size_t kCodeBits>
HWY_INLINE Bytes look_up_quad(const uint8_t* plane, Ints ninths, size_t quad,
                              const quants::LevelTables& tables) {
  // Plain loads are faster than a gather instruction on Zen, and NEON has none.
  HWY_ALIGN Quad entries[kLanes];
  HWY_UNROLL(16)
  for (size_t lane = 0; lane < kLanes; ++lane)
    entries[lane] = tables.codebook[plane[(4 * lane) + (quad % 4)]];
  const Ints both = hn::BitCast(kInts, hn::Load(hn::RebindToUnsigned<IntTag>(), entries));
  if constexpr (kCodeBits == 8) return hn::BitCast(kBytes, both);
  const Ints ninth = hn::ShiftRightSame(hn::ShiftLeft<2>(ninths), static_cast<int>(quad));
  return hn::BitCast(kBytes, hn::Shr(both, hn::And(ninth, hn::Set(kInts, 4))));
}

#endif

/// Reads the levels of one quad of a block, for the rows of vector `v`.
template <Packing kPacking>
HWY_INLINE Bytes read_quad(const uint8_t* block, size_t quad, size_t v,
                           const quants::LevelTables* tables) {
  constexpr size_t kLow = kPacking.low_bits();
  constexpr size_t kHigh = kPacking.bits - kLow;
  const uint8_t* ninths = block + (kPacking.factor_bytes() * kPanelRows);
  const uint8_t* planes = ninths + (kPacking.ninth_bytes() * kPanelRows) + (4 * v * kLanes);
  if constexpr (kLow == 8) return hn::LoadU(kBytes, planes + (quad * kPlaneBytes));
  Bytes low;
  if constexpr (kPacking.code_bits > 0) {
    const auto narrow = hn::LoadU(hn::Rebind<uint8_t, FloatTag>(), ninths + (v * kLanes));
    const Bytes entry = look_up_quad<kPacking.code_bits>(
        planes + (quad / 4 * kPlaneBytes), hn::PromoteTo(kInts, narrow), quad, *tables);
    low = hn::And(entry, hn::Set(kBytes, 7));
  } else {
    low = read_bits(planes, quad % kLow, quad / kLow * kLow, 0, kLow);
  }
  if constexpr (kHigh == 0) return low;
  const size_t bit = quad * kHigh;
  return hn::Or(low, read_bits(planes, kPacking.low_planes() + (bit / 8), bit % 8, kLow, kHigh));
}

}  // namespace reprise::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
