// Products of weights and activations on `mma.sync`, for dense matrices and for experts.
#pragma once

#include "engine/cuda/kernels/product_tile.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

/// Adds a chunk to the sums of some panels and octets of tokens. Its `input` has `swizzled` rows,
/// up to the `last`.
template <int Panels, int Octets, class ChunkOf>
REPRISE_DEVICE void accumulate(Sums (&sums)[Panels][Octets], const ChunkOf& chunk_of, Word4 table,
                               const std::byte* input, int last = INT32_MAX) {
#pragma unroll
  for (int block = 0; block < 2; ++block) {
    Word4 inputs[Octets];
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet) {
      const int piece = (4 * block) + (lane_index() / 8);
      inputs[octet] = load_matrices<false>(
          input + (last == INT32_MAX
                       ? (1024 * octet) + swizzled(lane_index() % 8, piece)
                       : swizzled(min((8 * octet) + (lane_index() % 8), last), piece)));
    }
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      Word4 weights[2];
      chunk_of(panel).widen(block, table, weights);
#pragma unroll
      for (int octet = 0; octet < Octets; ++octet)
        mma(sums[panel][octet], weights[0], inputs[octet].x, inputs[octet].y);
#pragma unroll
      for (int octet = 0; octet < Octets; ++octet)
        mma(sums[panel][octet], weights[1], inputs[octet].z, inputs[octet].w);
    }
  }
}

/// For few tokens, where the time goes into reading weights. A warp streams one segment of one
/// panel through the block's ring. Neighbouring warps take the segments of the same panel, which
/// keeps the chip busy with a matrix of few rows, and those with the same segment share its input.
template <int Octets>
class StreamingWarp {
 public:
  REPRISE_DEVICE StreamingWarp(const MultiplyParams& params, const ProductTile& tile)
      : params_(params),
        tile_(tile),
        segment_(warp_ & (params.segments - 1)),
        panel_index_(warp_ / params.segments),
        panel_(tile.panel(panel_index_)),
        begin_(segment_ * tile.segment_chunks()),
        end_(min(begin_ + tile.segment_chunks(), tile.matrix().chunks)),
        input_bytes_(params.tile_rows * kInputBytes),
        copier_(tile, (panel_index_ * kWarpLanes) + lane_index(),
                thread_count() / params.segments) {}

  REPRISE_DEVICE void run() {
    with_format(tile_.matrix(), [&]<Format F>() { fill_ring<F>(); });
    wait_for_earlier_kernels();
    const WarpOutput<1, Octets> output(tile_, panel_index_, 0);
    for (int stage = 0; stage + 1 < params_.ring.stages; ++stage) {
      if (has_stage(stage)) fetch_input(stage, stage);
      commit_copies();
    }
    with_format(tile_.matrix(), [&]<Format F>() { stream<F>(); });
    if (params_.segments > 1) add_segments();
    if (segment_ == 0) output.write(sums_, true, true);
  }

 private:
  static constexpr int kChunks = streaming::kStageChunks;

  // All warps go through as many stages, so a segment that is shorter gets zeros.
  REPRISE_DEVICE bool has_stage(int stage) const { return stage < stages_; }
  REPRISE_DEVICE std::byte* input_at(int slot, int segment) const {
    return shared_memory() + (slot * params_.ring.stage_bytes) + (segment * kChunks * input_bytes_);
  }
  template <Format F>
  REPRISE_DEVICE std::byte* weights_at(int slot) const {
    return input_at(slot, params_.segments) + (warp_ * F.staged_bytes(kChunks));
  }

  template <Format F>
  REPRISE_DEVICE void fetch_weights(int stage, int slot) const {
    fetch_chunks<F, kWarpLanes, kChunks>(threadIdx.x, weights_at<F>(slot), panel_,
                                         begin_ + (stage * kChunks), tile_.matrix().chunks, end_);
  }
  REPRISE_DEVICE void fetch_input(int stage, int slot) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int chunk = begin_ + (stage * kChunks) + i;
      copier_.fetch(input_at(slot, segment_) + (i * input_bytes_), chunk, chunk < end_);
    }
  }

  // Weights need not wait for earlier kernels, so memory stays busy between two products.
  template <Format F>
  REPRISE_DEVICE void fill_ring() const {
#pragma nounroll
    for (int stage = 0; stage + 1 < params_.ring.stages && has_stage(stage); ++stage)
      fetch_weights<F>(stage, stage);
  }

  template <Format F>
  REPRISE_DEVICE void stream() {
    const Word4 table = table_of(tile_.matrix());
    const int slots = params_.ring.stages;
#pragma nounroll
    for (int stage = 0, slot = 0, spent = slots - 1; has_stage(stage); ++stage) {
      dispatch<streaming::kMostStages - 1>(slots - 2,
                                           []<size_t Pending>() { wait_for_copies<Pending>(); });
      __syncthreads();
      const std::byte* from = weights_at<F>(slot);
      const std::byte* header = from + (kChunks * F.chunk_bytes());
      const Chunk<F> weights[kChunks] = {{from, header, lane_index()},
                                         {from + F.chunk_bytes(), header, lane_index()}};
      if (const int ahead = stage + slots - 1; has_stage(ahead)) {
        fetch_weights<F>(ahead, spent);
        fetch_input(ahead, spent);
      } else {
        let_next_kernel_start();
      }
      commit_copies();
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        accumulate(
            sums_, [&](int /*panel*/) { return weights[i]; }, table,
            input_at(slot, segment_) + (i * input_bytes_), min(tile_.tokens(), 8 * Octets) - 1);
      }
      spent = slot;
      slot = slot + 1 == slots ? 0 : slot + 1;
    }
  }

  // The first segment's warp gets the others' sums, which they leave where the ring was.
  REPRISE_DEVICE void add_segments() {
    constexpr int kFloats = 4 * Octets;
    const auto sum = [&](int i) -> float& { return sums_[0][i / 4][i % 4]; };
    float* shared =
        reinterpret_cast<float*>(shared_memory()) + (warp_ * kFloats * kWarpLanes) + lane_index();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kFloats; ++i) shared[i * kWarpLanes] = sum(i);
    __syncthreads();
    for (int other = 1; segment_ == 0 && other < params_.segments; ++other) {
#pragma unroll
      for (int i = 0; i < kFloats; ++i) sum(i) += shared[((other * kFloats) + i) * kWarpLanes];
    }
  }

  const MultiplyParams& params_;
  const ProductTile& tile_;
  int warp_ = uniform_warp_index();
  int stages_ = tile_.segment_chunks() / kChunks;
  int segment_, panel_index_;
  const std::byte* panel_;
  int begin_, end_, input_bytes_;
  InputCopier<2 * Octets> copier_;
  Sums sums_[1][Octets] = {};
};

template <int Octets>
REPRISE_DEVICE void multiply_streaming(const MultiplyParams& params) {
  if (params.routing.choices != nullptr) wait_for_earlier_kernels();
  const ProductTile tile(params, warp_count() / params.segments);
  if (tile.tokens() > 0) StreamingWarp<Octets>(params, tile).run();
}

/// The ring of chunks in shared memory for the product of many tokens. A stage has a row for each
/// token, and then a chunk with its header for each panel.
template <Format F, int TokenWarps>
class ChunkRing {
 public:
  static constexpr int kTokens = TokenWarps * tiled::kWarpTokens;
  static constexpr int kStages = tiled::stages(F, kTokens);

  REPRISE_DEVICE explicit ChunkRing(const ProductTile& tile)
      : chunks_(tile.matrix().chunks),
        panel_(tile.panel(thread_index() / kPanelThreads)),
        copier_(tile, thread_index(), kThreads) {}

  /// Starts copying a chunk, as a group of its own even if there is no such chunk.
  REPRISE_DEVICE void fetch(int chunk) const {
    if (chunk < chunks_) {
      copier_.fetch(input_at(chunk, 0), chunk);
      fetch_chunks<F, kPanelThreads>(thread_, weights_at(chunk, thread_ / kPanelThreads), panel_,
                                     chunk, chunks_);
    }
    commit_copies();
  }

  REPRISE_DEVICE static std::byte* input_at(int chunk, int row) {
    return shared_memory() +
           (static_cast<unsigned>(chunk) % kStages * tiled::stage_bytes(F, kTokens)) +
           (row * kInputBytes);
  }
  REPRISE_DEVICE static std::byte* weights_at(int chunk, int panel) {
    return input_at(chunk, kTokens) + (panel * F.staged_bytes());
  }

 private:
  static constexpr int kThreads = TokenWarps * tiled::kRowWarps * kWarpLanes;
  static constexpr int kPanelThreads = kThreads / tiled::kPanels;

  int thread_ = static_cast<int>(unhoisted_thread());
  int chunks_;
  const std::byte* panel_;
  InputCopier<8 * kTokens / kThreads> copier_;
};

using TiledSums = Sums[tiled::kWarpPanels][tiled::kWarpTokens / 8];

REPRISE_DEVICE int tiled_first_panel(int thread) {
  return thread / kWarpLanes % tiled::kRowWarps * tiled::kWarpPanels;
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
  const auto thread = static_cast<int>(unhoisted_thread());
  const Word4 table = table_of(tile.matrix());
  for (int chunk = 0; begin == 0 && chunk < Ring::kStages - 1; ++chunk) ring.fetch(chunk);
#pragma nounroll
  for (int chunk = begin; chunk < end; ++chunk) {
    wait_for_copies<Ring::kStages - 2>();
    __syncthreads();
    ring.fetch(chunk + Ring::kStages - 1);
    const auto weights = [&](int panel) {
      const std::byte* from = Ring::weights_at(chunk, tiled_first_panel(thread) + panel);
      return Chunk<F>(from, from + F.chunk_bytes(), thread % kWarpLanes);
    };
    accumulate(sums, weights, table, Ring::input_at(chunk, tiled_first_token()));
  }
}

/// For many tokens, where the time goes into arithmetic. There are no registers for a second set of
/// sums, so those of earlier segments wait in the output.
template <int TokenWarps>
REPRISE_DEVICE void multiply_tiled(const MultiplyParams& params) {
  const ProductTile tile(params, tiled::kPanels);
  if (tile.tokens() == 0) return;
  const int chunks = tile.matrix().chunks;
  for (int begin = 0; begin < chunks; begin += tile.segment_chunks()) {
    const int end = min(begin + tile.segment_chunks(), chunks);
    TiledSums sums = {};
    with_format(tile.matrix(),
                [&]<Format F>() { sum_tiled_segment<F, TokenWarps>(tile, begin, end, sums); });
    WarpOutput<tiled::kWarpPanels, tiled::kWarpTokens / 8>(
        tile, tiled_first_panel(static_cast<int>(unhoisted_thread())), tiled_first_token())
        .write(sums, begin == 0, end == chunks);
  }
}

REPRISE_EARLY_KERNEL(multiply_8, 256, MultiplyParams) {
  multiply_streaming<1>(params);
}
REPRISE_EARLY_KERNEL(multiply_16, 256, MultiplyParams) {
  multiply_streaming<2>(params);
}
REPRISE_EARLY_KERNEL(multiply_32, 256, MultiplyParams) {
  multiply_streaming<4>(params);
}
REPRISE_KERNEL(multiply_64, 128, MultiplyParams) {
  multiply_tiled<1>(params);
}
REPRISE_KERNEL(multiply_128, 256, MultiplyParams) {
  multiply_tiled<2>(params);
}

/// A block for each token, and a thread for each lane that has a part of its row.
REPRISE_KERNEL(group_heads, 128, GroupHeadsParams) {
  const int head = block_x();
  const int tiles = (params.tokens + params.tile_rows - 1) / params.tile_rows;
  for (int token = thread_index(); token < params.tokens; token += thread_count()) {
    const int index = (head * params.tokens) + token;
    params.order[index] = (token * static_cast<int>(gridDim.x)) + head;
    if (token % params.tile_rows == 0) {
      params.tiles[(head * tiles) + (token / params.tile_rows)] = {
          head, index, min(params.tile_rows, params.tokens - token)};
    }
  }
}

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
      const Chunk<F> weights(panel + (chunk * F.chunk_bytes()),
                             panel + F.header_of(chunk, table.chunks), lane);
      weights.widen(0, table_of(table), operands[0]);
      weights.widen(1, table_of(table), operands[1]);
    });
    const Float2 scales = row_scales(table, panel, lane);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = (chunk * kChunkColumns) + (8 * i) + (index % 4 * 2);
      if (column >= params.size) continue;
      const Word4 both = operands[i / 4][i / 2 % 2];
      const auto halves =
          std::bit_cast<Half2>(is_second ? opaque(both[(i % 2 * 2) + 1]) : opaque(both[i % 2 * 2]));
      store(params.output[block_x()] + column,
            __builtin_convertvector(halves, Float2) * (is_second ? scales.y : scales.x));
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
