#include "engine/cuda/products.h"

#include <algorithm>
#include <utility>

namespace reprise::cuda {
namespace {

constexpr int kMostStreamedTokens = 32;

int count_of(size_t total, size_t unit) {
  return static_cast<int>(ceil_div(total, unit));
}

int blocks_of(const MultiplyParams& params, int block_panels) {
  int blocks = 0;
  for (const Product& product : params.products)
    blocks += count_of(product.matrix.panels, block_panels);
  return blocks;
}

// The most that `bytes(format)` gives for any of the products.
int most_bytes(const MultiplyParams& params, const auto& bytes) {
  int most = 0;
  for (const Product& product : params.products) {
    if (product.matrix.panels > 0) most = std::max(most, bytes(kFormats.at(product.matrix.format)));
  }
  return most;
}

// A warp for each panel would leave a large GPU idle on a matrix of few rows, so its columns are
// split. Wide weights need fewer warps, since each reads more for its work. The split changes the
// sums, so it depends on the model alone: not on the tokens, nor on the GPU.
int segments_of(const MultiplyParams& params, size_t copies) {
  constexpr size_t kEnoughBits = 4096;
  constexpr int kFewestChunks = 8;
  constexpr int kMostSegments = 4;
  const Matrix& first = params.products[0].matrix;
  const size_t bits = blocks_of(params, 1) * copies * kFormats.at(first.format).low_bits();
  int segments = 1;
  while (segments < kMostSegments && bits * segments < kEnoughBits &&
         first.chunks >= 2 * segments * kFewestChunks)
    segments *= 2;
  return segments;
}

int smallest_tile_for(size_t rows) {
  return static_cast<int>(std::min<size_t>(std::bit_ceil(rows), 2 * size_t{tiled::kWarpTokens}));
}

}  // namespace

Products::Products(Arena& arena, Recorder& recorder, DeviceInfo device, size_t most_rows,
                   size_t most_halves)
    : recorder_(recorder),
      device_(std::move(device)),
      halves_(arena.take<HalfBits>(most_halves)),
      scales_(arena.take<float>(most_rows)),
      order_(arena.take<int>(most_rows)),
      tiles_(arena.take<ExpertTile>(most_rows)) {}

Activations Products::prepare(Rows input, size_t columns) {
  const Activations output{reinterpret_cast<std::byte*>(halves_), scales_,
                           static_cast<int64_t>(recorder_.rows())};
  recorder_.for_each_row(row::PrepareProduct{input, output, static_cast<int64_t>(columns)});
  return output;
}

void Products::multiply(MultiplyParams params) {
  params.tokens = static_cast<int>(recorder_.rows());
  if (params.tokens == 0) return;
  params.segments = segments_of(params, 1);
  params.tile_rows = dense_tile_rows(params);
  params.tiles = count_of(params.tokens, params.tile_rows);
  launch(params);
}

// A large tile reads least, but only if there are blocks for most of the processors.
int Products::dense_tile_rows(const MultiplyParams& params) const {
  const auto blocks = [&](int panels, int rows) {
    return blocks_of(params, panels) * count_of(params.tokens, rows);
  };
  int rows = smallest_tile_for(params.tokens);
  if (rows <= kMostStreamedTokens) return rows;
  if (!device_.has_wgmma) {
    while (rows > kMostStreamedTokens && 4 * blocks(tiled::kPanels, rows) < 3 * device_.processors)
      rows /= 2;
    return rows;
  }
  if (5 * blocks(hopper::kComputingWarps, 64) < 2 * device_.processors) return kMostStreamedTokens;
  // Reading and widening a tile's weights takes about as long as so many more tokens.
  constexpr int kOverhead = 40;
  const auto time = [&](int each) {
    if (each > hopper::kMostSegmentedTokens && params.segments > 1) return INT32_MAX;
    return count_of(blocks(hopper::kComputingWarps, each), device_.processors) * (each + kOverhead);
  };
  return std::ranges::min({64, 96, 128, 160, 256}, {}, time);
}

// The heads are experts that every token chooses.
void Products::multiply_heads(Product product, Activations input, size_t heads) {
  const size_t tokens = recorder_.rows() / heads;
  if (tokens == 0) return;
  product.expert_panels = product.matrix.panels /= static_cast<int>(heads);
  MultiplyParams params{.products = {product},
                        .input = input,
                        .routing = {.tiles = tiles_, .order = order_},
                        .tile_rows = expert_tile_rows(tokens, 1)};
  params.tiles = static_cast<int>(heads) * count_of(tokens, params.tile_rows);
  recorder_.launch({"group_heads", {heads}, 128},
                   GroupHeadsParams{tiles_, order_, static_cast<int>(tokens), params.tile_rows});
  multiply_experts(params, heads);
}

int Products::expert_tile_rows(size_t choices, size_t experts) const {
  const int rows = std::max(smallest_tile_for(ceil_div(choices, experts)), 8);
  if (!device_.has_wgmma || rows < kMostStreamedTokens) return rows;
  return hopper::kMostSegmentedTokens;
}

void Products::multiply_experts(MultiplyParams params, size_t active) {
  params.segments = segments_of(params, active);
  launch(params);
}

void Products::launch(const MultiplyParams& params) {
  if (params.tile_rows <= kMostStreamedTokens) return launch_streaming(params);
  if (device_.has_wgmma) return launch_hopper(params);
  launch_tiled(params);
}

void Products::launch_streaming(MultiplyParams params) {
  constexpr int kFewestStages = 3;
  constexpr int kRingBytes = 48 * 1024;
  // Warps share the input, which counts with many tokens, but small blocks spread more evenly.
  const int size = params.tile_rows > 4 ? 2 : 1;
  int warps = streaming::kMostWarps / (params.tile_rows > 16 ? 1 : 2);
  const int input_bytes = streaming::kStageChunks * params.tile_rows * kInputBytes;
  const int weight_bytes = most_bytes(
      params, [](const Format& format) { return format.staged_bytes(streaming::kStageChunks); });
  const auto blocks = [&] { return params.tiles * blocks_of(params, warps / params.segments); };
  const auto stage = [&] { return (params.segments * input_bytes) + (warps * weight_bytes); };
  while (warps > params.segments &&
         (10 * blocks() < 9 * device_.processors || kFewestStages * stage() > device_.shared_bytes))
    warps /= 2;

  // The rings on a processor leave room for those of the next product.
  const auto stage_bytes = static_cast<int>(round_up(stage(), 128));
  const int room = size * kRingBytes / std::min(count_of(blocks(), device_.processors), 4);
  const int stages = std::min(std::clamp(room / stage_bytes, kFewestStages, streaming::kMostStages),
                              device_.shared_bytes / stage_bytes);
  params.ring = {stages, stage_bytes};

  const int tokens = std::max(params.tile_rows, 8);
  const int sums_bytes = warps * kPanelRows * tokens * 4;
  const Launch launch{
      tokens == 8 ? "multiply_8" : (tokens == 16 ? "multiply_16" : "multiply_32"),
      {static_cast<size_t>(params.tiles), static_cast<size_t>(blocks() / params.tiles)},
      static_cast<size_t>(warps) * kWarpLanes,
      static_cast<size_t>(std::max(stages * stage_bytes, sums_bytes))};
  recorder_.launch(recorder_.spread(launch), params);
}

void Products::launch_tiled(const MultiplyParams& params) {
  const int tokens = params.tile_rows;
  const size_t shared_bytes = most_bytes(params, [&](const Format& format) {
    return tiled::stages(format, tokens) * tiled::stage_bytes(format, tokens);
  });
  recorder_.launch(
      {tokens == tiled::kWarpTokens ? "multiply_64" : "multiply_128",
       {static_cast<size_t>(params.tiles), static_cast<size_t>(blocks_of(params, tiled::kPanels))},
       static_cast<size_t>(tokens) / tiled::kWarpTokens * tiled::kRowWarps * kWarpLanes,
       shared_bytes},
      params);
}

void Products::launch_hopper(MultiplyParams params) {
  const int weight_bytes =
      most_bytes(params, [](const Format& format) { return format.staged_bytes(); });
  const auto stage_bytes = static_cast<int>(
      round_up((params.tile_rows * kInputBytes) + (hopper::kComputingWarps * weight_bytes),
               hopper::kAlignment));
  params.ring = {
      std::min((device_.shared_bytes - hopper::kBarrierBytes) / stage_bytes, hopper::kMostStages),
      stage_bytes};
  params.row_blocks = blocks_of(params, hopper::kComputingWarps);
  recorder_.launch(
      {params.tile_rows > hopper::kMostSegmentedTokens ? "hopper_multiply_256"
                                                       : "hopper_multiply_160",
       {static_cast<size_t>(std::min(params.tiles * params.row_blocks, device_.processors))},
       hopper::kThreads,
       static_cast<size_t>((params.ring.stages * stage_bytes) + hopper::kBarrierBytes)},
      params);
}

}  // namespace reprise::cuda
