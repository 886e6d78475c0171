#include "engine/cuda/products.h"

#include <algorithm>
#include <array>
#include <utility>

namespace reprise::cuda {
namespace {

struct ProductKernel {
  size_t tile_rows;
  const char* name;
  /// Or 0 for a tiled kernel.
  size_t streamed_panels = 0;
};

constexpr std::array kProductKernels = {
    ProductKernel{8, "multiply_8", 1}, ProductKernel{16, "multiply_16", 1},
    ProductKernel{32, "multiply_32", 2}, ProductKernel{64, "multiply_64"},
    ProductKernel{128, "multiply_128"}};
constexpr size_t kStreamingWarps = streaming::kWarps;

size_t blocks_of(const MultiplyParams& params, size_t block_panels) {
  size_t blocks = 0;
  for (const Product& product : params.products)
    blocks += ceil_div(product.matrix.panels, block_panels);
  return blocks;
}

// A warp for each panel would leave a large GPU idle on a matrix of few rows, so its columns are
// split. That changes the sums, so it depends on the model alone: not on the tokens, nor on the
// GPU.
int segments_of(const MultiplyParams& params, size_t copies) {
  constexpr size_t kEnoughWarps = 1024;
  constexpr int kFewestChunks = 8;
  const size_t panels = blocks_of(params, 1) * copies;
  int segments = 1;
  while (std::cmp_less(segments, kStreamingWarps) && panels * segments < kEnoughWarps &&
         params.products[0].matrix.chunks >= 2 * segments * kFewestChunks)
    segments *= 2;
  return segments;
}

size_t smallest_tile_for(size_t rows) {
  return std::clamp(std::bit_ceil(rows), kProductKernels.front().tile_rows,
                    kProductKernels.back().tile_rows);
}

}  // namespace

Products::Products(Arena& arena, Recorder& recorder, size_t processors, size_t most_rows,
                   size_t most_halves)
    : recorder_(recorder),
      processors_(processors),
      halves_(arena.take<HalfBits>(most_halves)),
      scales_(arena.take<float>(most_rows)) {}

Activations Products::prepare(Rows input, size_t columns) {
  const Activations output{{halves_, static_cast<int64_t>(round_up(columns, kChunkColumns))},
                           scales_};
  recorder_.for_each_row(row::PrepareProduct{input, output, static_cast<int64_t>(columns)});
  return output;
}

void Products::multiply(MultiplyParams params) {
  const size_t tokens = recorder_.rows();
  params.tokens = static_cast<int>(tokens);
  params.segments = segments_of(params, 1);
  // A large tile reads least, but only if there are blocks for most of the processors.
  size_t tile_rows = smallest_tile_for(tokens);
  while (tile_rows >= tiled::kWarpTokens &&
         4 * blocks_of(params, tiled::kPanels) * ceil_div(tokens, tile_rows) < 3 * processors_)
    tile_rows /= 2;
  launch(params, tile_rows, ceil_div(tokens, tile_rows));
}

size_t Products::expert_tile_rows(size_t choices, size_t experts) {
  return smallest_tile_for(ceil_div(choices, experts));
}

void Products::multiply_experts(MultiplyParams params, size_t tile_rows, size_t tiles,
                                size_t active) {
  params.segments = segments_of(params, active);
  launch(params, tile_rows, tiles);
}

void Products::launch(const MultiplyParams& params, size_t tile_rows, size_t tiles) {
  const ProductKernel& kernel =
      *std::ranges::find(kProductKernels, tile_rows, &ProductKernel::tile_rows);
  const auto streamed = static_cast<int>(kernel.streamed_panels);
  const auto tokens = static_cast<int>(tile_rows);
  // Streaming warps hand over their sums where their rings were.
  int shared_bytes = streaming::kWarps * streamed * kPanelRows * tokens * 4;
  for (const Product& product : params.products) {
    if (product.matrix.panels == 0) continue;
    const Format& format = kFormats.at(product.matrix.format);
    shared_bytes =
        std::max(shared_bytes,
                 streamed > 0 ? streaming::kWarps * streaming::ring_bytes(format, streamed)
                              : tiled::stages(format, tokens) * tiled::stage_bytes(format, tokens));
  }
  const size_t panels =
      streamed > 0 ? streaming::kWarps / params.segments * streamed : tiled::kPanels;
  const size_t warps =
      streamed > 0 ? streaming::kWarps : tokens / tiled::kWarpTokens * tiled::kRowWarps;
  recorder_.launch({kernel.name,
                    {tiles, blocks_of(params, panels)},
                    warps * kWarpLanes,
                    static_cast<size_t>(shared_bytes)},
                   params);
}

}  // namespace reprise::cuda
