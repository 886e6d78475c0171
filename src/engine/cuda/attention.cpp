#include "engine/cuda/attention.h"

#include <algorithm>
#include <array>
#include <numbers>

namespace reprise::cuda {
namespace {

struct AttentionKernel {
  size_t head_size;
  size_t warp_rows;
  const char* name;
};

constexpr std::array kAttentionKernels = {
    AttentionKernel{64, 32, "attend_64_32"},   AttentionKernel{64, 16, "attend_64_16"},
    AttentionKernel{128, 32, "attend_128_32"}, AttentionKernel{128, 16, "attend_128_16"},
    AttentionKernel{256, 16, "attend_256_16"}, AttentionKernel{512, 16, "attend_512_16"}};

constexpr size_t kMostSpareSlots = 4096;

}  // namespace

Attention::Attention(Arena& arena, Recorder& recorder, const DeviceInfo& device,
                     const layers::KvGroup& group, size_t most_tokens, size_t spare_bytes)
    : recorder_(recorder),
      group_(group),
      whole_(kernel_for(device, true)),
      split_(kernel_for(device, false)),
      queries_(arena.take<HalfBits>(most_tokens * group.heads * group.head_size)) {
  const size_t shared = group.heads / group.kv_heads;
  const size_t slot_floats = group.heads * group.head_size;
  limits_ = {
      .whole_tokens = whole_.rows / shared,
      .split_tokens = split_.rows / shared,
      .enough_tiles = ceil_div(device.processors, 2 * group.kv_heads * whole_.launch.blocks.z),
      .spare_slots = std::min(spare_bytes / sizeof(float) / slot_floats, kMostSpareSlots)};
  const size_t slots = most_tokens + limits_.spare_slots;
  sums_ = {arena.take<float>(slots * slot_floats),
           arena.take<std::array<float, 2>>(slots * group.heads)};
}

// A prefill's block has many rows, so that the keys that it reads serve as many as possible.
Attention::Tiles Attention::kernel_for(const DeviceInfo& device, bool is_whole) const {
  const AttentionKernel& kernel = *std::ranges::find_if(kAttentionKernels, [&](const auto& each) {
    return each.head_size >= group_.head_size && (is_whole || each.warp_rows == 16);
  });
  const AttentionShape shape{static_cast<int>(kernel.head_size)};
  int rows = is_whole ? 128 : 64;
  while (shape.shared_bytes(rows) > device.shared_bytes) rows -= static_cast<int>(kernel.warp_rows);
  return {{kernel.name,
           {group_.kv_heads, 0, ceil_div(group_.head_size, shape.values())},
           rows / kernel.warp_rows * kWarpLanes,
           static_cast<size_t>(shape.shared_bytes(rows))},
          static_cast<size_t>(rows)};
}

size_t Attention::plan_bytes(const layers::KvGroup& group, size_t most_tokens, size_t sequences,
                             size_t context) {
  const size_t reach = group.window > 0 ? std::min(context, group.window) : context;
  const size_t blocks = (sequences * ((reach / kPageTokens) + 2)) + (most_tokens / kPageTokens);
  return (blocks * group.block_pages * sizeof(Page)) +
         (most_tokens * (sizeof(TokenPlace) + sizeof(Attender))) +
         (2 * (most_tokens + kMostSpareSlots) * sizeof(AttentionTile));
}

// Empty tiles round their count up, so that the launch stays the same for many steps.
void Attention::upload(std::vector<AttentionTile>& tiles, Tiles& target) {
  tiles.resize(round_up(tiles.size(), std::max<size_t>(std::bit_floor(tiles.size()) / 2, 4)));
  target.tiles = recorder_.upload(tiles);
  target.launch.blocks.y = tiles.size();
}

void Attention::plan(std::span<const layers::StepToken> tokens) {
  AttentionPlan plan(group_, tokens, limits_);
  tables_ = recorder_.upload(plan.tables);
  places_ = recorder_.upload(plan.places);
  attenders_ = recorder_.upload(plan.attenders);
  upload(plan.whole, whole_);
  upload(plan.split, split_);
}

KvPlace Attention::place_of(size_t layer) const {
  return {tables_, static_cast<int>(layer * group_.kv_heads), static_cast<int>(group_.page_heads()),
          static_cast<int>(group_.block_pages), static_cast<int>(group_.head_size)};
}

void Attention::store(size_t layer, Rows keys, Rows values) {
  const KvPlace kv = place_of(layer);
  const auto size = static_cast<int>(group_.kv_heads * group_.head_size);
  recorder_.for_each_row(row::Store{keys, kv, places_, size, 0});
  recorder_.for_each_row(row::Store{values, kv, places_, size, kv.values_offset()});
}

void Attention::attend(size_t layer, const arch::Scoring& scoring, const float* sinks, Rows queries,
                       Rows output) {
  constexpr size_t kMergeThreads = 128;
  const size_t width = group_.heads * group_.head_size;
  const auto heads = static_cast<int>(group_.heads);
  recorder_.for_each_row(row::PrepareQueries{queries, queries_, places_, static_cast<int>(width),
                                             std::numbers::log2e_v<float> / scoring.divisor,
                                             scoring.temperature, static_cast<int>(scoring.span)});
  for (const Tiles* kind : {&whole_, &split_}) {
    recorder_.launch(kind->launch, AttendParams{queries_, place_of(layer), attenders_, kind->tiles,
                                                sums_, heads, static_cast<int>(group_.kv_heads)});
  }
  recorder_.launch(
      {"merge_segments", {recorder_.rows(), ceil_div(width, 4 * kMergeThreads)}, kMergeThreads},
      MergeParams{attenders_, sums_, sinks, output, heads, static_cast<int>(group_.head_size)});
}

}  // namespace reprise::cuda
