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

#include "base/page_store.h"
#include "engine/arch/spec.h"
#include "engine/native/packing.h"
#include "engine/native/page_layout.h"

namespace reprise::native {

/// Attention is summed in segments of this many positions, which can run on different threads.
constexpr size_t kSegmentTokens = 512;
/// Vector sizes, a head's too, are multiples of this.
constexpr size_t kMaxLanes = layers::kSizeUnit;
using layers::kMaxHeadSize;
/// A little under the largest 16-bit integer, to leave room for rounding.
constexpr float kI16Length = 32760;
/// Tokens whose quantised activations are interleaved block by block.
constexpr size_t kTileTokens = 8;

struct ActivationBlock {
  std::array<int8_t, kBlockColumns> values;
  float scale;
  /// The sums of the values and of each half of them, which multiply the weights' minimums.
  float sum;
  std::array<float, 2> half_sums;
  /// Where a dot product starts, so as to cancel the offset that makes Q8 weights unsigned.
  int32_t q8_start;
};

/// One panel of a matrix times all tokens of a step.
///
/// A panel is `Kernels::panel_rows` rows, stored so that a vector's lanes are rows and no sum
/// crosses lanes. Float panels go column by column, and quantised ones as `Packing` says.
struct PanelProduct {
  ggml_type type;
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
  /// Scaled so that its dot product with a key is an exponent of two. For integer pages it holds
  /// the bits of what `to_i16` writes, and then that one's scale.
  const float* query;
  /// It sees the positions from `begin` to before `end`.
  size_t begin;
  size_t end;
  /// Receives a partial result: the weighted sum of values, then the largest score rounded up,
  /// then the sum of the weights relative to that.
  float* partial;
};

/// Where one KV head of one layer lies in a sequence's pages.
struct HeadPages {
  /// The head is in every `stride`th of these pages, at `offset` bytes.
  PageTable pages;
  size_t stride;
  size_t offset;

  /// The head's keys for the page of positions that has this one.
  std::byte* at(size_t position) const {
    return HostPages::address(pages[position / kPageTokens * stride]) + offset;
  }
};

inline HeadPages head_pages(const KvGroup& group, PageTable pages, size_t layer, size_t kv_head) {
  const size_t head = (layer * group.kv_heads) + kv_head;
  return {pages.subspan(head / group.page_heads()), group.block_pages,
          head % group.page_heads() * group.head_bytes()};
}

/// One segment of one KV head.
struct AttentionSegment {
  HeadPages head;
  size_t head_size;
  size_t index;
  ggml_type type;
  /// If not null, the values of the segment's pages are here, one after another.
  const std::byte* values = nullptr;
};

/// Some rows of floats, `stride` apart.
struct Strided {
  float* first;
  size_t stride;

  float* operator[](size_t row) const { return first + (row * stride); }
  Strided from(size_t row, size_t column = 0) const { return {(*this)[row] + column, stride}; }
};

/// Some channels of one sequence's tokens, convolved in place.
struct ConvolutionRun {
  Strided signal;
  size_t tokens;
  size_t channels;
  size_t taps;
  Strided weights;
  /// The `taps - 1` inputs before the first token, the oldest first. It is brought up to date.
  Strided history;
};

/// One value head of one sequence's tokens. A token does, with S of `key_size` by `value_size`:
/// S = decay * S, then S += key * strength * value, and its output is query S.
struct LinearAttentionRun {
  Strided queries, keys, values, outputs, decays, strengths;
  /// The value is first lessened by key S.
  bool corrects;
  size_t tokens;
  size_t key_size;
  /// A multiple of `2 * kMaxLanes`.
  size_t value_size;
  /// S, in an order of the kernel's own.
  float* state;
};

struct Kernels {
  const char* name;
  size_t panel_rows;
  /// XORed into Q8 weights, for instruction sets whose dot product wants them unsigned.
  uint8_t q8_flip;
  /// The type of 16-bit pages that it attends to fastest.
  ggml_type kv_type;

  void (*multiply)(const PanelProduct& product);
  /// Writes one token's blocks, `kTileTokens` apart.
  void (*quantize)(const float* input, size_t size, ActivationBlock* blocks);
  /// May work in place.
  void (*rms_norm)(const float* input, const float* weight, float epsilon, size_t size, float* out);
  /// Leaves the result in `gate`.
  void (*glu)(arch::Glu kind, float* gate, const float* up, size_t size);
  /// values *= sigmoid(gates). They may be the same, which makes it SiLU.
  void (*sigmoid_gate)(float* values, const float* gates, size_t size);
  /// In place, within 0.0005.
  void (*gelu)(float* values, size_t size);
  /// In place, within 0.00001.
  void (*tanh)(float* values, size_t size);
  /// Saturates, so the result is finite.
  void (*to_f16)(const float* input, size_t size, uint16_t* out);
  /// Scales to a Euclidean length of `kI16Length`, so that no dot product of two results overflows
  /// 32 bits, and returns the factor that undoes it.
  float (*to_i16)(const float* input, size_t size, int16_t* out);
  /// Scales the largest magnitude to 127, and returns the factor that undoes it.
  float (*to_i8)(const float* input, size_t size, int8_t* out);
  /// A rotation that spreads each outlier over many dimensions, and is its own inverse. `size` is a
  /// multiple of `2 * kMaxLanes`.
  void (*hadamard)(float* values, size_t size);
  /// `rows` reach into the segment, and are in ascending order of `end`.
  void (*attend)(const AttentionSegment& segment, std::span<const AttentionRow> rows);
  /// Adds the share of each row's attention that falls on each of the segment's first `count`
  /// positions. A row's `partial` is its merged result.
  void (*add_attention_mass)(const AttentionSegment& segment, std::span<const AttentionRow> rows,
                             size_t count, float* mass);
  /// Writes a page's `keys` again, as they would lie if they were its values. It prefetches the
  /// `next` keys.
  void (*keys_as_values)(ggml_type type, size_t head_size, const std::byte* keys, std::byte* values,
                         const std::byte* next);
  /// Scores the blocks of one page, as `arch::IndexerSpec` says.
  void (*score_blocks)(const arch::IndexerSpec& spec, const float* queries, const uint16_t* keys,
                       float* scores);
  /// Adds the next segment's partial result to `total`.
  void (*merge)(float* total, const float* partial, size_t head_size);
  void (*convolve)(const ConvolutionRun& run);
  void (*linear_attention)(const LinearAttentionRun& run);
};

/// The kernels that this CPU can run, the fastest first.
std::vector<const Kernels*> supported_kernels();

}  // namespace reprise::native
