// Products of weights and activations on tensor cores, for dense matrices and for experts.
//
// Weights are the 16 rows of an `mma`, and tokens its 8 columns. An output goes through the chunks
// of a segment in order, and its segments are added in order. So both kernels, at any tile, give
// the same bits.
#pragma once

#include "engine/cuda/kernels/chunk.cuh"

namespace reprise::cuda {

/// A block's product and its tokens, or with experts its choices.
class ProductTile {
 public:
  REPRISE_DEVICE ProductTile(const MultiplyParams& params, int tokens, int panels)
      : params_(params), product_(params.products.data()), first_panel_(block_y() * panels) {
    for (; first_panel_ >= product_->matrix.panels; ++product_)
      first_panel_ -= (product_->matrix.panels + panels - 1) / panels * panels;
    const Routing& routing = params.routing;
    if (routing.tiles != nullptr) {
      tile_ = routing.tiles[block_x()];
    } else if (routing.choices != nullptr) {
      tile_ = {routing.choices[block_x()].expert, block_x(), 1};
    } else {
      tile_ = {0, block_x() * tokens, min(tokens, params.tokens - (block_x() * tokens))};
    }
  }

  REPRISE_DEVICE const Matrix& matrix() const { return product_->matrix; }
  REPRISE_DEVICE int tokens() const { return tile_.count; }
  REPRISE_DEVICE int segment_chunks() const {
    return (matrix().chunks + params_.segments - 1) / params_.segments;
  }

  // Past the last panel or token, these give the last one, so that every read is of real data.

  REPRISE_DEVICE const std::byte* panel(int index) const {
    const int64_t number =
        (tile_.expert * product_->expert_panels) + min(first_panel_ + index, matrix().panels - 1);
    return matrix().data + (number * matrix().panel_bytes);
  }
  REPRISE_DEVICE const HalfBits* input(int token) const {
    return params_.input.rows[input_row(output_row(token))];
  }

  /// Where a lane's two rows of a panel go for a token, or null if there is no such panel or token.
  REPRISE_DEVICE float* output(int index, int token) const {
    if (first_panel_ + index >= matrix().panels || token >= tile_.count) return nullptr;
    return product_->output[output_row(token)] + ((first_panel_ + index) * kPanelRows) + own_row();
  }

  /// Turns the sums over all columns into the result.
  REPRISE_DEVICE Float2 finish(Float2 sums, int index, int token) const {
    sums *= row_scales(matrix(), panel(index), lane_index()) *
            params_.input.scales[input_row(output_row(token))];
    if (product_->bias == nullptr) return sums;
    const int panel = (tile_.expert * matrix().panels) + first_panel_ + index;
    return sums + load<Float2>(product_->bias + (panel * kPanelRows) + own_row());
  }

 private:
  REPRISE_DEVICE static int own_row() { return 2 * (lane_index() / 4); }
  REPRISE_DEVICE int output_row(int token) const {
    const int index = tile_.first + min(token, tile_.count - 1);
    return params_.routing.tiles != nullptr ? params_.routing.order[index] : index;
  }
  REPRISE_DEVICE int input_row(int row) const { return row / static_cast<int>(params_.fan_out); }

  const MultiplyParams& params_;
  const Product* product_;
  int first_panel_;
  ExpertTile tile_;
};

/// Adds a chunk to the sums of some panels and octets of tokens. `input(octet, block)` gives the
/// lane's eight columns of the token `lane / 4`.
template <Format F, int Panels, int Octets, class Input>
REPRISE_DEVICE void accumulate(Float4 (&sums)[Panels][Octets], const Chunk<F> (&chunks)[Panels],
                               Word4 table, const Input& input) {
#pragma unroll
  for (int block = 0; block < 2; ++block) {
    Word4 inputs[Octets];
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet) inputs[octet] = input(octet, block);
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      Word4 weights[2];
      chunks[panel].widen(block, table, weights);
#pragma unroll
      for (int octet = 0; octet < Octets; ++octet)
        mma(sums[panel][octet], weights[0], inputs[octet].x, inputs[octet].y);
#pragma unroll
      for (int octet = 0; octet < Octets; ++octet)
        mma(sums[panel][octet], weights[1], inputs[octet].z, inputs[octet].w);
    }
  }
}

/// Calls `body(panel, token, sums)` for each pair of rows that a lane has summed.
template <int Panels, int Octets, class Body>
REPRISE_DEVICE void for_each_sum(const Float4 (&sums)[Panels][Octets], const Body& body) {
#pragma unroll
  for (int octet = 0; octet < Octets; ++octet) {
    const int token = (8 * octet) + (2 * (lane_index() % 4));
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      body(panel, token, Float2(sums[panel][octet].xz));
      body(panel, token + 1, Float2(sums[panel][octet].yw));
    }
  }
}

/// One warp streams a segment of its panels straight into registers, some chunks ahead.
template <Format F, int Panels, int Octets>
REPRISE_DEVICE void stream_segment(const ProductTile& tile, int first_panel, int segment,
                                   Float4 (&sums)[Panels][Octets]) {
  constexpr int kAhead = Octets == 1 || (Octets == 2 && F.bits < 8) ? 4 : 2;
  const int lane = lane_index();
  const int chunks = tile.matrix().chunks;
  const int begin = segment * tile.segment_chunks();
  const int end = min(begin + tile.segment_chunks(), chunks);
  const Word4 table = table_of(tile.matrix());
  const std::byte* panels[Panels];
  const HalfBits* rows[Octets];
#pragma unroll
  for (int panel = 0; panel < Panels; ++panel) panels[panel] = tile.panel(first_panel + panel);
#pragma unroll
  for (int octet = 0; octet < Octets; ++octet)
    rows[octet] = tile.input((8 * octet) + (lane / 4)) + (8 * (lane % 4));

  Chunk<F> weights[kAhead][Panels];
  Word4 inputs[kAhead][Octets][2];
  const auto fetch = [&](int slot, int chunk) {
    if (chunk >= end) return;
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      weights[slot][panel].template read<true>(panels[panel] + (chunk * F.chunk_bytes()),
                                               panels[panel] + F.header_of(chunk, chunks), lane);
    }
#pragma unroll
    for (int i = 0; i < 2 * Octets; ++i)
      inputs[slot][i / 2][i % 2] =
          load<Word4>(rows[i / 2] + (chunk * kChunkColumns) + (i % 2 * 32));
  };
#pragma unroll
  for (int slot = 0; slot < kAhead; ++slot) fetch(slot, begin + slot);
#pragma nounroll
  for (int chunk = begin; chunk < end; chunk += kAhead) {
#pragma unroll
    for (int slot = 0; slot < kAhead; ++slot) {
      if (chunk + slot >= end) continue;
      accumulate(sums, weights[slot], table,
                 [&](int octet, int block) { return inputs[slot][octet][block]; });
      fetch(slot, chunk + slot + kAhead);
    }
  }
}

/// For few tokens, where the time goes into reading weights. Neighbouring warps take the segments
/// of the same panels, which keeps the chip busy with a matrix of few rows.
template <int Panels, int Octets>
REPRISE_DEVICE void multiply_streaming(const MultiplyParams& params) {
  const int segments = params.segments;
  const ProductTile tile(params, 8 * Octets, warp_count() / segments * Panels);
  if (tile.tokens() == 0) return;
  const int segment = warp_index() % segments;
  const int first_panel = warp_index() / segments * Panels;
  Float4 sums[Panels][Octets] = {};
  with_format(tile.matrix(),
              [&]<Format F>() { stream_segment<F>(tile, first_panel, segment, sums); });

  constexpr int kSums = Panels * Octets;
  Float4* shared = reinterpret_cast<Float4*>(shared_memory()) + thread_index();
  if (segment > 0) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) shared[i * thread_count()] = sums[i / Octets][i % Octets];
  }
  __syncthreads();
  if (segment > 0) return;
  for (int other = 1; other < segments; ++other) {
#pragma unroll
    for (int i = 0; i < kSums; ++i)
      sums[i / Octets][i % Octets] += shared[(i * thread_count()) + (other * kWarpLanes)];
  }
  for_each_sum(sums, [&](int panel, int token, Float2 pair) {
    if (float* output = tile.output(first_panel + panel, token))
      store(output, tile.finish(pair, first_panel + panel, token));
  });
}

/// The ring of chunks in shared memory for the product of many tokens. A stage has a row of 128
/// bytes for each token, and then a chunk with its header for each panel.
template <Format F, int TokenWarps>
class ChunkRing {
 public:
  static constexpr int kTokens = TokenWarps * tiled::kWarpTokens;
  static constexpr int kStages = tiled::stages(F, kTokens);

  REPRISE_DEVICE explicit ChunkRing(const ProductTile& tile)
      : chunks_(tile.matrix().chunks), panel_(tile.panel(thread_index() / kPanelThreads)) {
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) rows_[i] = tile.input(own_row(i)) + (8 * own_piece());
  }

  /// Starts copying a chunk, as a group of its own even if there is no such chunk.
  REPRISE_DEVICE void fetch(int chunk) const {
    if (chunk < chunks_) {
#pragma unroll
      for (int i = 0; i < kThreadRows; ++i)
        copy_async(input_at(chunk, own_row(i), own_piece()), rows_[i] + (chunk * kChunkColumns));
      std::byte* to = weights_at(chunk, thread_index() / kPanelThreads);
      copy(to, panel_ + (chunk * F.chunk_bytes()), F.chunk_bytes());
      copy(to + F.chunk_bytes(), panel_ + F.header_of(chunk, chunks_), F.header_bytes());
    }
    commit_copies();
  }

  /// Odd rows have their halves swapped, so that two rows' blocks are in different banks.
  REPRISE_DEVICE static std::byte* input_at(int chunk, int row, int piece) {
    return stage(chunk) + (128 * row) + (16 * (piece ^ (row % 2 * 4)));
  }
  REPRISE_DEVICE static std::byte* weights_at(int chunk, int panel) {
    return stage(chunk) + (128 * kTokens) + (panel * (F.chunk_bytes() + F.header_bytes()));
  }

 private:
  static constexpr int kThreads = TokenWarps * tiled::kRowWarps * kWarpLanes;
  static constexpr int kPanelThreads = kThreads / tiled::kPanels;
  static constexpr int kThreadRows = 8 * kTokens / kThreads;

  REPRISE_DEVICE static std::byte* stage(int chunk) {
    return shared_memory() +
           (static_cast<unsigned>(chunk) % kStages * tiled::stage_bytes(F, kTokens));
  }
  REPRISE_DEVICE static int own_row(int i) { return ((i * kThreads) + thread_index()) / 8; }
  REPRISE_DEVICE static int own_piece() { return thread_index() % 8; }

  REPRISE_DEVICE static void copy(std::byte* to, const std::byte* from, int bytes) {
#pragma unroll
    for (int first = 0; first < bytes; first += 16 * kPanelThreads) {
      const int at = first + (16 * (thread_index() % kPanelThreads));
      if (at < bytes) copy_async(to + at, from + at);
    }
  }

  int chunks_;
  const std::byte* panel_;
  const HalfBits* rows_[kThreadRows];
};

using TiledSums = Float4[tiled::kWarpPanels][tiled::kWarpTokens / 8];

REPRISE_DEVICE int tiled_first_panel() {
  return warp_index() % tiled::kRowWarps * tiled::kWarpPanels;
}
REPRISE_DEVICE int tiled_first_token() {
  return warp_index() / tiled::kRowWarps * tiled::kWarpTokens;
}

/// The ring keeps running from one segment into the next.
template <Format F, int TokenWarps>
REPRISE_DEVICE void sum_tiled_segment(const ProductTile& tile, int begin, int end,
                                      TiledSums& sums) {
  using Ring = ChunkRing<F, TokenWarps>;
  const Ring ring(tile);
  const int lane = lane_index();
  const Word4 table = table_of(tile.matrix());
  for (int chunk = 0; begin == 0 && chunk < Ring::kStages - 1; ++chunk) ring.fetch(chunk);
#pragma nounroll
  for (int chunk = begin; chunk < end; ++chunk) {
    wait_for_copies<Ring::kStages - 2>();
    __syncthreads();
    ring.fetch(chunk + Ring::kStages - 1);
    if (tiled_first_token() >= tile.tokens()) continue;
    Chunk<F> weights[tiled::kWarpPanels];
#pragma unroll
    for (int panel = 0; panel < tiled::kWarpPanels; ++panel) {
      const std::byte* from = Ring::weights_at(chunk, tiled_first_panel() + panel);
      weights[panel].template read<false>(from, from + F.chunk_bytes(), lane);
    }
    accumulate(sums, weights, table, [&](int octet, int block) {
      return load<Word4>(Ring::input_at(chunk, tiled_first_token() + (8 * octet) + (lane / 4),
                                        (4 * block) + (lane % 4)));
    });
  }
}

/// For many tokens, where the time goes into arithmetic. There are no registers for a second set of
/// sums, so those of earlier segments wait in the output.
template <int TokenWarps>
REPRISE_DEVICE void multiply_tiled(const MultiplyParams& params) {
  const ProductTile tile(params, TokenWarps * tiled::kWarpTokens, tiled::kPanels);
  if (tile.tokens() == 0) return;
  const int chunks = tile.matrix().chunks;
  for (int begin = 0; begin < chunks; begin += tile.segment_chunks()) {
    const int end = min(begin + tile.segment_chunks(), chunks);
    TiledSums sums = {};
    with_format(tile.matrix(),
                [&]<Format F>() { sum_tiled_segment<F, TokenWarps>(tile, begin, end, sums); });
    for_each_sum(sums, [&](int panel, int token, Float2 pair) {
      panel += tiled_first_panel();
      token += tiled_first_token();
      float* output = tile.output(panel, token);
      if (output == nullptr) return;
      if (begin > 0) pair = load<Float2>(output) + pair;
      store(output, end == chunks ? tile.finish(pair, panel, token) : pair);
    });
  }
}

REPRISE_KERNEL(multiply_8, 128, MultiplyParams) {
  multiply_streaming<1, 1>(params);
}
REPRISE_KERNEL(multiply_16, 128, MultiplyParams) {
  multiply_streaming<1, 2>(params);
}
REPRISE_KERNEL(multiply_32, 128, MultiplyParams) {
  multiply_streaming<2, 4>(params);
}
REPRISE_KERNEL(multiply_64, 128, MultiplyParams) {
  multiply_tiled<1>(params);
}
REPRISE_KERNEL(multiply_128, 256, MultiplyParams) {
  multiply_tiled<2>(params);
}

/// A block for each token, and a thread for each lane that has a part of its row.
REPRISE_KERNEL(look_up, 256, LookUpParams) {
  const Matrix& table = params.table;
  const int id = params.ids[block_x()];
  const std::byte* panel = table.data + (static_cast<int64_t>(id / kPanelRows) * table.panel_bytes);
  const bool is_second = id % 2 == 1;
  for (int index = thread_index(); index < 4 * table.chunks; index += thread_count()) {
    const int chunk = index / 4;
    const int lane = (id % kPanelRows / 2 * 4) + (index % 4);
    Word4 operands[2][2];
    with_format(table, [&]<Format F>() {
      Chunk<F> weights;
      weights.template read<false>(panel + (chunk * F.chunk_bytes()),
                                   panel + F.header_of(chunk, table.chunks), lane);
      weights.widen(0, table_of(table), operands[0]);
      weights.widen(1, table_of(table), operands[1]);
    });
    const Float2 scales = row_scales(table, panel, lane);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = (chunk * kChunkColumns) + (i / 2 * 32) + (index % 4 * 8) + (i % 2 * 4);
      if (column >= params.size) continue;
      const Word4 both = operands[i / 2][i % 2];
      const auto halves = std::bit_cast<Half4>(is_second ? Word2(both.yw) : Word2(both.xz));
      store(params.output[block_x()] + column,
            __builtin_convertvector(halves, Float4) * (is_second ? scales.y : scales.x));
    }
  }
}

/// One block. The order within an expert and among tiles is left to chance, since it changes no
/// sum.
REPRISE_KERNEL(group_choices, 1024, GroupParams) {
  const Routing& routing = params.routing;
  // First each expert's count, and then its next place in the order.
  auto* counters = reinterpret_cast<uint32_t*>(shared_memory());
  uint32_t* rows = counters + params.experts;
  uint32_t* tiles = rows + 1;
  for (int i = thread_index(); i < params.experts + 2; i += thread_count()) counters[i] = 0;
  for (int i = thread_index(); i < params.tiles; i += thread_count()) routing.tiles[i] = {};
  __syncthreads();
  for (int i = thread_index(); i < params.choices; i += thread_count())
    atomic_add(&counters[routing.choices[i].expert], 1);
  __syncthreads();
  for (int expert = thread_index(); expert < params.experts; expert += thread_count()) {
    const auto count = static_cast<int>(counters[expert]);
    const auto first = static_cast<int>(counters[expert] = atomic_add(rows, count));
    for (int at = 0; at < count; at += params.tile_rows)
      routing.tiles[atomic_add(tiles, 1)] = {expert, first + at, min(params.tile_rows, count - at)};
  }
  __syncthreads();
  for (int i = thread_index(); i < params.choices; i += thread_count())
    routing.order[atomic_add(&counters[routing.choices[i].expert], 1)] = i;
}

}  // namespace reprise::cuda
