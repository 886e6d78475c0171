// The product of many tokens on `wgmma`. Each computing warp widens one panel in its registers, and
// all read the tokens from shared memory. A block stays for many tiles, so that its ring fills with
// the next one while it writes results.
#pragma once

#include "engine/cuda/kernels/hopper/ring.cuh"
#include "engine/cuda/kernels/product_tile.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

/// Blocks that run at the same time share a dense matrix's rows, or else an expert's tokens.
template <class Body>
REPRISE_DEVICE void for_each_tile(const MultiplyParams& params, const Body& body) {
  const bool is_dense = params.routing.tiles == nullptr;
  const int inner = is_dense ? params.tiles : params.row_blocks;
#pragma nounroll
  for (int index = block_x(); index < params.tiles * params.row_blocks;
       index += static_cast<int>(gridDim.x)) {
    const ProductTile tile(params, hopper::kComputingWarps,
                           is_dense ? index % inner : index / inner,
                           is_dense ? index / inner : index % inner);
    if (tile.tokens() == 0) return;  // Empty tiles are the last.
    body(tile);
  }
}

/// A stage has a row for each token, and then a chunk with its header for each panel.
template <Format F>
REPRISE_DEVICE std::byte* weights_in(std::byte* stage, const MultiplyParams& params, int panel) {
  return stage + (params.tile_rows * kInputBytes) + (panel * F.staged_bytes());
}

/// Only kernels that `Gather` take experts, whose tokens are anywhere in the input.
template <bool Gathers>
REPRISE_DEVICE void copy_tile(const MultiplyParams& params, const ProductTile& tile, Ring& ring) {
  constexpr int kPanelThreads = hopper::kGroupThreads / hopper::kComputingWarps;
  const auto thread = static_cast<int>(threadIdx.x % hopper::kGroupThreads);
  const InputCopier<Gathers ? 8 * hopper::kMostSegmentedTokens / hopper::kGroupThreads : 1> copier(
      tile, thread, hopper::kGroupThreads);
  const std::byte* panel = tile.panel(thread / kPanelThreads);
  const int chunks = tile.matrix().chunks;
  const int first = tile.output_row(0) * kInputBytes;
  with_format(tile.matrix(), [&]<Format F>() {
    const uint32_t own = unhoisted_thread() % hopper::kGroupThreads;
#pragma nounroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      ring.fill([&](std::byte* stage, uint64_t* barrier) {
        if (Gathers && params.routing.tiles != nullptr) {
          copier.fetch(stage, chunk);
        } else if (thread == 0) {
          copy_bulk(stage, params.input.chunk(chunk) + first, tile.tokens() * kInputBytes, barrier);
        }
        fetch_chunks<F, kPanelThreads>(
            own, weights_in<F>(stage, params, static_cast<int>(own) / kPanelThreads), panel, chunk,
            chunks);
      });
    }
  });
}

/// A warp widens one block of columns while the one before it is multiplied.
template <Format F, int Octets>
REPRISE_DEVICE void sum_chunks(const MultiplyParams& params, Word4 table, int count, Ring& ring,
                               Sums (&sums)[Octets]) {
  const auto thread = static_cast<int>(unhoisted_thread());
  const auto add_chunk = [&](bool is_first) {
    std::byte* stage = ring.take();
    if (Octets * 8 <= hopper::kMostSegmentedTokens && params.routing.tiles != nullptr)
      fence_shared();
    const SharedOperand input(stage, 8 * kInputBytes);
    const std::byte* from = weights_in<F>(stage, params, thread / kWarpLanes);
#pragma unroll
    for (int block = 0; block < 2; ++block) {
      // Reading again keeps this block's registers untouched until their last `wgmma` has ended.
      const Chunk<F> levels(from, from + F.chunk_bytes(), thread % kWarpLanes);
      Word4 weights[2];
      levels.widen(block, table, weights);
      pin(weights);
      begin_wgmmas();
      wgmma(sums, weights[0], input + (64 * block));
      wgmma(sums, weights[1], input + ((64 * block) + 32));
      commit_wgmmas();
      wait_for_wgmmas<1>();
      if (block == 0 && !is_first) ring.release();
    }
  };
  pin(sums);
  // With the first chunk inside the loop, the assembler runs out of registers.
  add_chunk(true);
#pragma nounroll
  while (--count > 0) add_chunk(false);
  wait_for_wgmmas<0>();
  pin(sums);
  ring.release();
}

template <int Tokens>
REPRISE_DEVICE void compute_tile(const MultiplyParams& params, const ProductTile& tile,
                                 Ring& ring) {
  constexpr int kOctets = Tokens / 8;
  const WarpOutput<1, kOctets> output(tile, warp_index(), 0);
  const int chunks = tile.matrix().chunks;
  const auto sum = [&](int count, Sums(&sums)[kOctets]) {
    with_format(tile.matrix(), [&]<Format F>() {
      sum_chunks<F>(params, table_of(tile.matrix()), count, ring, sums);
    });
  };
  Sums totals[1][kOctets] = {};
  if constexpr (Tokens > hopper::kMostSegmentedTokens) {
    sum(chunks, totals[0]);
  } else {
#pragma nounroll
    for (int left = chunks; left > 0; left -= tile.segment_chunks()) {
      Sums sums[kOctets] = {};
      sum(min(left, tile.segment_chunks()), sums);
#pragma unroll
      for (int i = 0; i < 4 * kOctets; ++i) totals[0][i / 4][i % 4] += sums[i / 4][i % 4];
    }
  }
  output.write(totals, true, true);
}

template <bool Gathers, class Compute>
REPRISE_DEVICE void multiply_on_wgmma(const MultiplyParams& params, const Compute& compute) {
  Ring ring(shared_memory(), params.ring);
  Ring::split(
      [&] {
        for_each_tile(params,
                      [&](const ProductTile& tile) { copy_tile<Gathers>(params, tile, ring); });
      },
      [&] { for_each_tile(params, [&](const ProductTile& tile) { compute(tile, ring); }); });
}

/// For dense matrices of one segment.
REPRISE_KERNEL(hopper_multiply_256, hopper::kThreads, MultiplyParams) {
  multiply_on_wgmma<false>(
      params, [&](const ProductTile& tile, Ring& ring) { compute_tile<256>(params, tile, ring); });
}

/// A tile takes the narrowest instruction that holds its tokens, since experts get unequal shares.
REPRISE_KERNEL(hopper_multiply_160, hopper::kThreads, MultiplyParams) {
  multiply_on_wgmma<true>(params, [&](const ProductTile& tile, Ring& ring) {
    // The compiler must know that a warp does not part here.
    const int width = shuffle(max(tile.tokens() - 33, 0) / 32, 0);
    dispatch<4>(width,
                [&]<size_t Width>() { compute_tile<64 + (32 * Width)>(params, tile, ring); });
  });
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
