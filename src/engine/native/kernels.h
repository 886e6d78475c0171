// The vector code of the native engine, compiled once for each instruction set.
//
// Every kernel keeps one rule: the order in which an output is summed depends on positions and
// columns alone. So a token's result has the same bits in any batch, chunk or thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/tokens.h"

namespace reprise::native {

constexpr size_t kPageTokens = 64;
/// Attention is summed in segments of this many positions, which can run on different threads.
constexpr size_t kSegmentTokens = 512;
/// Vector sizes, a head's too, are multiples of this.
constexpr size_t kMaxLanes = 16;
/// Columns that share a scale in quantised weights and activations.
constexpr size_t kBlockColumns = 32;
/// Tokens whose quantised activations are interleaved block by block.
constexpr size_t kTileTokens = 8;

enum class WeightType : uint8_t { kF32, kF16, kBF16, kQ8, kQ4 };

struct ActivationBlock {
  std::array<int8_t, kBlockColumns> values;
  float scale;
  /// Where a dot product starts, so as to cancel the offset that makes weights unsigned.
  int32_t q8_start;
  int32_t q4_start;
};

/// One panel of a matrix times all tokens of a step.
///
/// A panel is `Kernels::panel_rows` rows, stored so that a vector's lanes are rows and no sum
/// crosses lanes. Float panels go column by column. Quantised panels go block by block: an F16
/// scale for each row, then the block's bytes, four at a time from each row in turn.
struct PanelProduct {
  WeightType type;
  const std::byte* panel;
  size_t columns;
  size_t tokens;
  /// For float weights: a row of `input_stride` floats for each token.
  const float* input;
  size_t input_stride;
  /// For quantised weights: indexed by tile, block, token in the tile.
  const ActivationBlock* blocks;
  float* output;
  size_t output_stride;
};

/// One query head at one position.
struct AttentionRow {
  /// Scaled so that its dot product with a key is an exponent of two.
  const float* query;
  /// It sees the positions before this one.
  size_t end;
  /// Receives a partial result: the weighted sum of values, then the largest score, then the sum
  /// of the weights relative to that score.
  float* partial;
};

/// One segment of one KV head. In each page, the head has its F16 keys dimension by dimension, so
/// that a vector's lanes are positions, and then its F16 values position by position.
struct AttentionSegment {
  PageTable pages;
  size_t head_offset;  ///< In bytes, within a page.
  size_t head_size;
  size_t index;
};

struct Kernels {
  const char* name;
  size_t panel_rows;
  /// XORed into Q8 weights, for instruction sets whose dot product wants them unsigned.
  uint8_t q8_flip;

  void (*multiply)(const PanelProduct& product);
  /// Writes one token's blocks, `kTileTokens` apart.
  void (*quantize)(const float* input, size_t size, ActivationBlock* blocks);
  /// May work in place.
  void (*rms_norm)(const float* input, const float* weight, float epsilon, size_t size, float* out);
  /// gate = silu(gate) * up
  void (*swiglu)(float* gate, const float* up, size_t size);
  /// In place, within 0.0005.
  void (*gelu)(float* values, size_t size);
  /// Saturates, so the result is finite.
  void (*to_f16)(const float* input, size_t size, uint16_t* out);
  /// Rotates the pairs that two rows of a page's keys make, in place.
  void (*turn_keys)(uint16_t* x, uint16_t* y, float cosine, float sine);
  /// `rows` reach into the segment, and are in ascending order of `end`.
  void (*attend)(const AttentionSegment& segment, std::span<const AttentionRow> rows);
  /// Adds the share of each row's attention that falls on each of the segment's first `count`
  /// positions. A row's `partial` is its merged result.
  void (*heed)(const AttentionSegment& segment, std::span<const AttentionRow> rows, size_t count,
               float* shares);
  /// Adds the next segment's partial result to `total`.
  void (*merge)(float* total, const float* partial, size_t head_size);
};

/// The kernels that this CPU can run, the fastest first.
std::vector<const Kernels*> supported_kernels();

}  // namespace reprise::native
