#include "engine/cuda/attention.h"

#include <algorithm>
#include <array>
#include <numbers>

namespace reprise::cuda {
namespace {

struct AttentionKernel {
  size_t head_size;
  size_t rows;
  size_t warps;
  const char* name;
  const char* hopper_name = nullptr;
  /// Takes its place where no tile has more than 16 rows.
  const char* narrow_name = nullptr;
};

// The first that fits is taken.
constexpr std::array kAttentionKernels = {
    AttentionKernel{64, 128, 4, "attend_64_128", "hopper_attend_64"},
    AttentionKernel{64, 64, 4, "attend_64_64", nullptr, "attend_64_16"},
    AttentionKernel{128, 128, 4, "attend_128_128", "hopper_attend_128"},
    AttentionKernel{128, 64, 4, "attend_128_64", nullptr, "attend_128_16"},
    AttentionKernel{256, 128, 8, "attend_256_128", "hopper_attend_256"},
    AttentionKernel{256, 64, 4, "attend_256_64", nullptr, "attend_256_16"},
    AttentionKernel{512, 64, 4, "attend_512_64"},
    AttentionKernel{576, 64, 4, "attend_576_64"}};

// The more blocks it takes to keep a GPU busy, the more sums wait for their merge. A window has few
// segments.
size_t spare_slots(const DeviceInfo& device, const layers::KvGroup& group) {
  const size_t bytes = static_cast<size_t>(device.processors) << (group.window > 0 ? 16U : 19U);
  return std::min<size_t>(bytes / sizeof(float) / (group.heads * group.head_size),
                          size_t{32} * device.processors);
}

}  // namespace

Attention::Attention(Arena& arena, Recorder& recorder, const DeviceInfo& device,
                     const layers::KvGroup& group, size_t most_tokens, size_t context)
    : recorder_(recorder),
      group_(group),
      whole_(kernel_for(device, 128)),
      split_(kernel_for(device, 64)),
      queries_(arena.take<HalfBits>(most_tokens * group.heads * group.head_size)) {
  const size_t shared = group.heads / group.kv_heads;
  const size_t slot_floats = group.heads * whole_.shape.size;
  limits_ = {
      .whole_tokens = whole_.rows / shared,
      .split_tokens = split_.rows / shared,
      .enough_tiles = ceil_div(device.processors, 4 * group.kv_heads * whole_.launch.blocks.z),
      .spare_slots = spare_slots(device, group)};
  const size_t slots = most_tokens + limits_.spare_slots;
  sums_ = {arena.take<float>(slots * slot_floats),
           arena.take<std::array<float, 2>>(slots * group.heads), whole_.shape.size};
  if (!group.is_sparse()) return;
  limits_.whole_tokens = limits_.split_tokens = 1;
  limits_.enough_tiles = ceil_div(device.processors, group.kv_heads);
  choosers_ = std::min<size_t>(size_t{2} * device.processors, most_tokens);
  const size_t blocks = ceil_div(context, kIndexedTokens);
  ranks_ = {arena.take<uint64_t>(choosers_ * blocks), static_cast<int64_t>(blocks)};
  chosen_ = {arena.take<int>(most_tokens * (group.indexer.blocks + 1)),
             static_cast<int64_t>(group.indexer.blocks + 1)};
}

// A prefill's block has many rows, so that the keys that it reads serve as many as possible.
Attention::Kernel Attention::kernel_for(const DeviceInfo& device, size_t most_rows) const {
  // Each token has its own positions, so a block has only the heads of one.
  if (group_.is_sparse()) {
    const bool is_small = group_.head_size <= 64;
    const AttentionShape shape{is_small ? 64 : 256};
    return {{is_small ? "attend_chosen_64" : "attend_chosen_256",
             {group_.kv_heads},
             size_t{4} * kWarpLanes},
            shape,
            AttentionShape::kNarrowRows,
            AttentionShape::kNarrowRows};
  }
  const AttentionKernel& kernel = *std::ranges::find_if(kAttentionKernels, [&](const auto& each) {
    return each.head_size >= group_.head_size && each.rows <= most_rows;
  });
  const AttentionShape shape{static_cast<int>(kernel.head_size)};
  const size_t warp_rows = kernel.rows / kernel.warps;
  size_t rows = kernel.rows;
  if (device.has_wgmma && kernel.hopper_name != nullptr) {
    const int query_bytes = 2 * shape.size * static_cast<int>(rows);
    const int stage_bytes = 2 * shape.size * kPageTokens;
    const int stages =
        std::min((device.shared_bytes - query_bytes - hopper::kBarrierBytes) / stage_bytes,
                 hopper::kMostStages);
    const size_t bytes = query_bytes + (stages * stage_bytes) + hopper::kBarrierBytes;
    return {{kernel.hopper_name, {group_.kv_heads}, hopper::kThreads, bytes},
            shape,
            rows,
            rows,
            stages};
  }
  while (shape.shared_bytes(static_cast<int>(rows)) > device.shared_bytes) rows -= warp_rows;
  if (2 * rows <= kernel.rows && kernel.rows > 64) return kernel_for(device, kernel.rows / 2);
  return {{kernel.name,
           {group_.kv_heads, 0, static_cast<size_t>(shape.size / shape.values())},
           kernel.warps * kWarpLanes},
          shape,
          rows,
          warp_rows,
          0,
          shape.narrow_shared_bytes() <= device.shared_bytes ? kernel.narrow_name : nullptr};
}

size_t Attention::plan_bytes(const DeviceInfo& device, const layers::KvGroup& group,
                             size_t most_tokens, size_t context) {
  const size_t reach = group.window > 0 ? std::min(context, group.window) : context;
  const size_t blocks =
      (layers::kMostSequences * ((reach / kPageTokens) + 2)) + (most_tokens / kPageTokens);
  // A token's segment has at most an attender and a tile.
  const size_t segments =
      most_tokens + std::min(AttentionPlan::kMostReuses * spare_slots(device, group),
                             most_tokens * (reach / kSegmentTokens + 1));
  const size_t waves = (reach / kSegmentTokens) + 1;
  return (blocks * group.block_pages * sizeof(Page)) + (most_tokens * sizeof(TokenPlace)) +
         (segments * (sizeof(Attender) + sizeof(AttentionTile))) + (waves * Recorder::kLeastUpload);
}

// Empty tiles round their count up, so that the launch stays the same for many steps.
Attention::Tiles Attention::upload(std::vector<AttentionTile>& tiles, const Kernel& kernel) {
  size_t tokens = 0;
  for (const AttentionTile& tile : tiles) tokens = std::max<size_t>(tokens, tile.count);
  tiles.resize(round_up(tiles.size(), std::max<size_t>(std::bit_floor(tiles.size()) / 2, 4)));
  Launch launch = kernel.launch;
  launch.blocks.y = tiles.size();
  const size_t rows = round_up(tokens * (group_.heads / group_.kv_heads), kernel.warp_rows);
  if (kernel.stages == 0) launch.shared_bytes = kernel.shape.shared_bytes(static_cast<int>(rows));
  if (group_.is_sparse()) launch.shared_bytes += AttentionShape::kExchangeBytes;
  if (&kernel == &split_ && rows <= AttentionShape::kNarrowRows && kernel.narrow_name != nullptr) {
    launch.kernel = kernel.narrow_name;
    launch.shared_bytes = kernel.shape.narrow_shared_bytes();
  }
  return {launch, tiles.empty() ? nullptr : recorder_.upload(tiles)};
}

void Attention::plan(std::span<const layers::StepToken> tokens) {
  AttentionPlan plan(group_, tokens, limits_);
  tables_ = reinterpret_cast<Page*>(recorder_.upload(plan.tables));
  places_ = recorder_.upload(plan.places);
  waves_.clear();
  for (AttentionWave& wave : plan.waves) {
    const size_t whole = wave.whole_attenders;
    waves_.push_back({recorder_.upload(wave.attenders), whole, wave.attenders.size(),
                      upload(wave.whole, whole_), upload(wave.split, split_)});
  }
}

KvPlace Attention::place_of(size_t layer) const {
  return {tables_,
          static_cast<int>(layer * group_.kv_heads),
          static_cast<int>(group_.page_heads()),
          static_cast<int>(group_.block_pages),
          static_cast<int>(group_.head_size),
          static_cast<int>(group_.parts()),
          static_cast<int>(group_.index_offset(layer) / sizeof(HalfBits))};
}

void Attention::store(size_t layer, Rows keys, Rows values) {
  const KvPlace kv = place_of(layer);
  const auto size = static_cast<int>(group_.kv_heads * group_.head_size);
  recorder_.for_each_row(row::Store{keys, kv, places_, size, 0});
  recorder_.for_each_row(row::Spend{keys, size});
  if (group_.is_latent) return;
  recorder_.for_each_row(row::Store{values, kv, places_, size, kv.values_offset()});
  recorder_.for_each_row(row::Spend{values, size});
}

void Attention::store_index(size_t layer, Rows keys) {
  recorder_.for_each_row(row::StoreIndex{keys, place_of(layer), places_,
                                         static_cast<int64_t>(group_.indexer.head_size)});
}

void Attention::choose(size_t layer, Rows index_queries) {
  const arch::IndexerSpec& indexer = group_.indexer;
  recorder_.launch(
      {"choose_blocks",
       {std::min(recorder_.rows(), choosers_)},
       ChooseParams::kThreads,
       ChooseParams::kSharedBytes},
      ChooseParams{index_queries, place_of(layer), places_, ranks_, chosen_,
                   static_cast<int>(recorder_.rows()), static_cast<int>(indexer.heads),
                   static_cast<int>(indexer.head_size), static_cast<int>(indexer.blocks)});
}

void Attention::attend(size_t layer, const arch::Scoring& scoring, const float* sinks, Rows queries,
                       Rows output) {
  constexpr size_t kMergeThreads = 64;
  const size_t width = group_.heads * group_.head_size;
  const auto heads = static_cast<int>(group_.heads);
  recorder_.for_each_row(row::PrepareQueries{queries, queries_, places_, static_cast<int>(width),
                                             std::numbers::log2e_v<float> / scoring.divisor,
                                             scoring.temperature, static_cast<int>(scoring.span)});
  recorder_.for_each_row(row::Spend{queries, static_cast<int64_t>(width)});
  for (const Wave& wave : waves_) {
    AttendParams params{.queries = queries_,
                        .kv = place_of(layer),
                        .attenders = wave.attenders,
                        .tiles = wave.whole.tiles,
                        .sums = sums_,
                        .output = {output, sinks},
                        .heads = heads,
                        .kv_heads = static_cast<int>(group_.kv_heads),
                        .stages = whole_.stages,
                        .chosen = chosen_};
    recorder_.launch(wave.whole.launch, params);
    params.tiles = wave.split.tiles;
    params.output = {};
    recorder_.launch(wave.split.launch, params);
    recorder_.launch({"merge_segments",
                      {wave.count - wave.whole_count, ceil_div(width, 4 * kMergeThreads)},
                      kMergeThreads},
                     MergeParams{wave.attenders + wave.whole_count,
                                 sums_,
                                 {output, sinks},
                                 heads,
                                 static_cast<int>(group_.head_size)});
  }
}

}  // namespace reprise::cuda
