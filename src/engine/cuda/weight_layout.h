// How weights lie in a GPU's memory: in the order in which the lanes of a warp hand them to `mma`.
//
// A matrix is a row of panels, each of 16 rows. A panel has its chunks of 64 columns, then a header
// for each 256 columns if its format has those, and then a float for each row, which is a power of
// two that brings the row's scales well within the range of F16.
//
// A lane has two neighbouring rows, 2 * (lane / 4) and the next. Of each half of a block of 32
// columns it has a quad: the two columns from 2 * (lane % 4), and the two that are eight further.
// Those are eight quads in a chunk, in order of block, row and half. A chunk starts with each
// lane's `bits` words of levels, and ends with its scales.
//
// - The first words have the low bits of the levels, and the others the high bits. In either part a
//   quad has one bit field in each byte of a word, and quads fill words from the lowest bit up.
// - F16 weights are the very registers of four `mma` instructions.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace reprise::cuda {

constexpr int kWarpLanes = 32;
constexpr int kPanelRows = 16;
constexpr int kChunkColumns = 64;
constexpr int kHeaderChunks = 4;

/// Each has a number for the lane's two rows side by side, for one block and then the other.
/// Minimums, or the scales of the blocks' second halves, follow in the same form.
enum class Scales : uint8_t {
  kNone,
  kF16,
  /// A signed byte plus 128, which multiplies the F16 in the header.
  kFactor,
  /// The high byte of an F16 that is a power of two.
  kExponent,
};

struct Format {
  int bits = 0;
  Scales scales = Scales::kNone;
  /// Without a minimum or a table, the middle level is zero.
  bool has_minimum = false;
  /// Levels index `Matrix::table`.
  bool has_table = false;
  /// Each half of a block has its own scale.
  bool has_half_blocks = false;

  constexpr bool operator==(const Format&) const = default;

  constexpr int low_bits() const { return static_cast<int>(std::bit_floor(unsigned(bits))); }
  /// A lane's words are in pieces of four, two and one, each piece for all lanes side by side. So
  /// every load of a warp is one run of memory.
  constexpr int piece_words(int word) const {
    return word < (bits & ~3) ? 4 : (word < (bits & ~1) ? 2 : 1);
  }
  constexpr int word_offset(int word, int lane) const {
    const int piece = piece_words(word);
    return 4 * ((word / piece * piece * kWarpLanes) + (lane * piece) + (word % piece));
  }

  constexpr int scale_words() const {
    if (scales == Scales::kNone) return 0;
    return (scales == Scales::kF16 ? 2 : 1) * (has_minimum || has_half_blocks ? 2 : 1);
  }
  constexpr int scales_offset(int lane) const {
    return 4 * ((bits * kWarpLanes) + (lane / 4 * scale_words()));
  }
  constexpr int chunk_bytes() const { return scales_offset(kWarpLanes); }

  constexpr int header_words() const {
    return scales == Scales::kFactor ? (has_minimum ? 2 : 1) : 0;
  }
  constexpr int header_offset(int lane) const { return 4 * (lane / 4 * header_words()); }
  constexpr int header_bytes() const { return header_offset(kWarpLanes); }

  /// In shared memory, so many `chunks` are followed by their header.
  constexpr int staged_bytes(int chunks = 1) const {
    return (chunks * chunk_bytes()) + header_bytes();
  }

  // Within a panel of so many `chunks`.
  constexpr int header_of(int chunk, int chunks) const {
    return (chunks * chunk_bytes()) + (chunk / kHeaderChunks * header_bytes());
  }
  constexpr int row_scales_offset(int chunks) const { return header_of(chunks, chunks); }
  constexpr int panel_bytes(int chunks) const {
    return row_scales_offset(chunks) + (4 * kPanelRows);
  }
};

/// The kernels are compiled for each of these.
constexpr std::array<Format, 13> kFormats = {{
    {16},                                      // F32, F16, BF16
    {8, Scales::kF16},                         // Q8_0
    {4, Scales::kF16},                         // Q4_0
    {4, Scales::kF16, true},                   // Q4_1
    {5, Scales::kF16},                         // Q5_0
    {5, Scales::kF16, true},                   // Q5_1
    {3, Scales::kFactor, false, false, true},  // Q3_K
    {4, Scales::kFactor, true},                // Q4_K
    {5, Scales::kFactor, true},                // Q5_K
    {6, Scales::kFactor, false, false, true},  // Q6_K
    {4, Scales::kF16, false, true},            // IQ4_NL
    {4, Scales::kFactor, false, true},         // IQ4_XS, IQ3_S, IQ3_XXS
    {4, Scales::kExponent, false, true},       // MXFP4
}};

constexpr int index_of(const Format& format) {
  return static_cast<int>(std::ranges::find(kFormats, format) - kFormats.begin());
}

/// The value of each level, plus 128.
using LevelTable = std::array<uint8_t, 16>;

struct Matrix {
  const std::byte* data = nullptr;
  LevelTable table{};
  /// An index into `kFormats`.
  int format = 0;
  int chunks = 0;
  int panels = 0;
  int panel_bytes = 0;

  constexpr size_t bytes() const { return static_cast<size_t>(panels) * panel_bytes; }
};

/// A token's activations in one chunk.
constexpr int kInputBytes = 2 * kChunkColumns;

/// The shape of the product of few tokens. A stage of a block's ring in shared memory has the input
/// of each segment, and then the weights of each warp.
namespace streaming {

constexpr int kStageChunks = 2;
constexpr int kMostStages = 8;
constexpr int kMostWarps = 8;

}  // namespace streaming

/// The shape of the product of many tokens: a block's rows, and its ring in shared memory.
namespace tiled {

constexpr int kWarpPanels = 4;
constexpr int kWarpTokens = 64;
constexpr int kRowWarps = 4;
constexpr int kPanels = kRowWarps * kWarpPanels;
/// What a block may have on every GPU from compute capability 8.0.
constexpr int kSharedBytes = 99 * 1024;

constexpr int stage_bytes(const Format& format, int tokens) {
  return (tokens * kInputBytes) + (kPanels * format.staged_bytes());
}
constexpr int stages(const Format& format, int tokens) {
  return std::min(4, kSharedBytes / stage_bytes(format, tokens));
}

}  // namespace tiled

/// The shape of Hopper's blocks: two warpgroups that compute, and one that copies into their ring.
namespace hopper {

constexpr int kGroupThreads = 4 * kWarpLanes;
constexpr int kComputingWarps = 8;
constexpr int kThreads = 3 * kGroupThreads;
/// What `wgmma` reads from shared memory starts at a multiple of this.
constexpr int kAlignment = 1024;
/// A ring's barriers come after its stages.
constexpr int kMostStages = 12;
constexpr int kBarrierBytes = 16 * kMostStages;
/// Up to so many tokens, a product has registers for the sums of earlier segments.
constexpr int kMostSegmentedTokens = 160;

}  // namespace hopper
}  // namespace reprise::cuda
