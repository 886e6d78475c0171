// Products of weights and activations on tensor cores, for dense matrices and for experts.
//
// Weights are the 16 rows of an `mma`, and tokens its 8 columns. An output goes through the chunks
// of a segment in order, and its segments are added in order. So both kernels, at any tile, give
// the same bits.
#pragma once

#include "engine/cuda/kernels/chunk.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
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

  REPRISE_DEVICE int output_row(int token) const {
    const int index = tile_.first + min(token, tile_.count - 1);
    return params_.routing.tiles != nullptr ? params_.routing.order[index] : index;
  }
  REPRISE_DEVICE float input_scale(int row) const { return params_.input.scales[input_row(row)]; }

  /// How many panels there are from this one on.
  REPRISE_DEVICE int panels_from(int index) const { return matrix().panels - first_panel_ - index; }
  /// From a lane's two rows of a panel on.
  REPRISE_DEVICE Rows output(int index) const {
    return {product_->output.first + own_row(index), product_->output.stride};
  }
  REPRISE_DEVICE Float2 bias(int index) const {
    if (product_->bias == nullptr || panels_from(index) <= 0) return 0;
    return load<Float2>(product_->bias + (tile_.expert * matrix().panels * kPanelRows) +
                        own_row(index));
  }

 private:
  REPRISE_DEVICE int own_row(int index) const {
    return ((first_panel_ + index) * kPanelRows) + (2 * (lane_index() / 4));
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
REPRISE_DEVICE void accumulate(Sums (&sums)[Panels][Octets], const Chunk<F> (&chunks)[Panels],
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

/// Where a warp's sums go, and what turns them into results. All that is read at once, since a load
/// after a store would have to wait for it.
template <int Panels, int Octets>
class WarpOutput {
 public:
  REPRISE_DEVICE WarpOutput(const ProductTile& tile, int first_panel, int first_token)
      : output_(tile.output(first_panel)),
        panels_(tile.panels_from(first_panel)),
        tokens_(tile.tokens() - first_token) {
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      row_scales_[panel] = row_scales(tile.matrix(), tile.panel(first_panel + panel), lane_index());
      biases_[panel] = tile.bias(first_panel + panel);
    }
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      rows_[i] = tile.output_row(first_token + (i * kWarpLanes) + lane_index());
      input_scales_[i] = tile.input_scale(rows_[i]);
    }
  }

  /// Unless the sums are the `first`, the output has those of earlier segments.
  REPRISE_DEVICE void write(const Sums (&sums)[Panels][Octets], bool is_first, bool is_last) const {
    constexpr int kBatch = Octets == 1 ? 2 : 4;
#pragma unroll
    for (int first = 0; first < 2 * Octets; first += kBatch) {
      float* targets[kBatch];
      Float2 earlier[kBatch][Panels] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        targets[i] = output_[of_token(rows_, first + i)];
#pragma unroll
        for (int panel = 0; panel < Panels; ++panel) {
          if (!is_first && is_real(first + i, panel))
            earlier[i][panel] = load<Float2>(targets[i] + (panel * kPanelRows));
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int own = first + i;
        const float input_scale = of_token(input_scales_, own);
#pragma unroll
        for (int panel = 0; panel < Panels; ++panel) {
          const Sums& both = sums[panel][own / 2];
          Float2 pair = earlier[i][panel] + Float2{both[own % 2], both[(own % 2) + 2]};
          if (is_last) pair = fma(pair, row_scales_[panel] * input_scale, biases_[panel]);
          if (is_real(own, panel)) store(targets[i] + (panel * kPanelRows), pair);
        }
      }
    }
  }

 private:
  // Each lane has read what belongs to so many of the warp's tokens.
  static constexpr int kLaneTokens = (Octets + 3) / 4;

  // A lane has the sums of two tokens in each octet.
  REPRISE_DEVICE static int token_of(int own) {
    return (own / 2 * 8) + (2 * (lane_index() % 4)) + (own % 2);
  }
  template <class Value>
  REPRISE_DEVICE static Value of_token(const Value (&values)[kLaneTokens], int own) {
    return shuffle(values[own / 8], token_of(own) % kWarpLanes);
  }
  REPRISE_DEVICE bool is_real(int own, int panel) const {
    return token_of(own) < tokens_ && panel < panels_;
  }

  Rows output_;
  int panels_, tokens_;
  Float2 row_scales_[Panels], biases_[Panels];
  int rows_[kLaneTokens];
  float input_scales_[kLaneTokens];
};

/// One warp streams a segment of its panels, several chunks ahead. Loads into registers could not
/// be: the machine code waits for all of them at once. Activations mostly come from the nearest
/// cache.
template <Format F, int Panels, int Octets>
REPRISE_DEVICE void stream_segment(const ProductTile& tile, int first_panel, int segment,
                                   Sums (&sums)[Panels][Octets]) {
  constexpr unsigned kStages = streaming::stages(F, Panels);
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

  std::byte* ring = shared_memory() + (warp_index() * streaming::ring_bytes(F, Panels));
  const auto staged = [&](unsigned chunk, int panel) {
    return ring + (((chunk % kStages * Panels) + panel) * F.staged_bytes());
  };
  const auto fetch = [&](int chunk) {
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      if (chunk < end)
        fetch_chunk<F, kWarpLanes>(staged(chunk, panel), panels[panel], chunk, chunks);
    }
    commit_copies();
  };
  const auto read_inputs = [&](int chunk) {
    std::array<Word4, 2 * Octets> inputs;
#pragma unroll
    for (int i = 0; i < 2 * Octets; ++i)
      inputs[i] = load<Word4>(rows[i / 2] + (chunk * kChunkColumns) + (i % 2 * 32));
    return inputs;
  };
  for (unsigned ahead = 0; ahead + 1 < kStages; ++ahead) fetch(begin + static_cast<int>(ahead));
  auto inputs = read_inputs(begin);
#pragma nounroll
  for (int chunk = begin; chunk < end; ++chunk) {
    const auto next_inputs = read_inputs(min(chunk + 1, end - 1));
    wait_for_copies<kStages - 2>();
    warp_barrier();
    Chunk<F> weights[Panels];
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      weights[panel].read(staged(chunk, panel), staged(chunk, panel) + F.chunk_bytes(), lane);
    fetch(chunk + static_cast<int>(kStages) - 1);
    accumulate(sums, weights, table,
               [&](int octet, int block) { return inputs[(2 * octet) + block]; });
    inputs = next_inputs;
  }
}

/// For few tokens, where the time goes into reading weights. Neighbouring warps take the segments
/// of the same panels, which keeps the chip busy with a matrix of few rows.
template <int Panels, int Octets>
REPRISE_DEVICE void multiply_streaming(const MultiplyParams& params) {
  const int segments = params.segments;
  const ProductTile tile(params, 8 * Octets, warp_count() / segments * Panels);
  if (tile.tokens() == 0) return;
  const int warp = uniform_warp_index();
  const int segment = warp % segments;
  const int first_panel = warp / segments * Panels;
  const WarpOutput<Panels, Octets> output(tile, first_panel, 0);
  Sums sums[Panels][Octets] = {};
  with_format(tile.matrix(),
              [&]<Format F>() { stream_segment<F>(tile, first_panel, segment, sums); });

  constexpr int kFloats = 4 * Panels * Octets;
  const auto sum = [&](int i) -> float& { return sums[i / 4 / Octets][i / 4 % Octets][i % 4]; };
  float* shared = reinterpret_cast<float*>(shared_memory()) +
                  (warp_index() * kFloats * kWarpLanes) + lane_index();
  __syncthreads();
  if (segment > 0) {
#pragma unroll
    for (int i = 0; i < kFloats; ++i) shared[i * kWarpLanes] = sum(i);
  }
  __syncthreads();
  if (segment > 0) return;
  for (int other = 1; other < segments; ++other) {
#pragma unroll
    for (int i = 0; i < kFloats; ++i) sum(i) += shared[((other * kFloats) + i) * kWarpLanes];
  }
  output.write(sums, true, true);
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
      fetch_chunk<F, kPanelThreads>(weights_at(chunk, thread_index() / kPanelThreads), panel_,
                                    chunk, chunks_);
    }
    commit_copies();
  }

  /// Odd rows have their halves swapped, so that two rows' blocks are in different banks.
  REPRISE_DEVICE static std::byte* input_at(int chunk, int row, int piece) {
    return stage(chunk) + (128 * row) + (16 * (piece ^ (row % 2 * 4)));
  }
  REPRISE_DEVICE static std::byte* weights_at(int chunk, int panel) {
    return stage(chunk) + (128 * kTokens) + (panel * F.staged_bytes());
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

  int chunks_;
  const std::byte* panel_;
  const HalfBits* rows_[kThreadRows];
};

using TiledSums = Sums[tiled::kWarpPanels][tiled::kWarpTokens / 8];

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
    Chunk<F> weights[tiled::kWarpPanels];
#pragma unroll
    for (int panel = 0; panel < tiled::kWarpPanels; ++panel) {
      const std::byte* from = Ring::weights_at(chunk, tiled_first_panel() + panel);
      weights[panel].read(from, from + F.chunk_bytes(), lane);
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
    WarpOutput<tiled::kWarpPanels, tiled::kWarpTokens / 8>(tile, tiled_first_panel(),
                                                           tiled_first_token())
        .write(sums, begin == 0, end == chunks);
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
      weights.read(panel + (chunk * F.chunk_bytes()), panel + F.header_of(chunk, table.chunks),
                   lane);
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
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
