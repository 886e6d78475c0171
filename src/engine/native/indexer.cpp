#include "engine/native/indexer.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

namespace reprise::native {
namespace {

constexpr size_t kIndexedTokens = arch::IndexerSpec::kBlockTokens;
using layers::kPageIndexKeys;

// Each of the `lines` has `kBytes` for each block of its page.
template <size_t kBytes>
void copy_block_lines(const std::byte* from, size_t source, std::byte* to, size_t target,
                      size_t lines) {
  for (size_t line = 0; line < lines * kPageIndexKeys; line += kPageIndexKeys)
    std::memcpy(to + ((line + target) * kBytes), from + ((line + source) * kBytes), kBytes);
}

}  // namespace

uint16_t* Indexer::keys_of(size_t layer, PageId page) const {
  return reinterpret_cast<uint16_t*>(HostPages::address(page) + layout_.index_offset(layer));
}

void Indexer::store(size_t layer, const PagePlace& place, const float* key) const {
  if ((place.position + 1) % kIndexedTokens != 0) return;
  uint16_t halves[kMaxHeadSize];
  kernels_.to_f16(key, layout_.indexer.head_size, halves);
  uint16_t* column = keys_of(layer, place.pages[place.position / kPageTokens]) +
                     (place.position % kPageTokens / kIndexedTokens);
  for (size_t i = 0; i < layout_.indexer.head_size; ++i) column[i * kPageIndexKeys] = halves[i];
}

void Indexer::choose(size_t layer, const KvGroup::View& view, const float* queries,
                     std::vector<uint32_t>& blocks) const {
  const auto whole = static_cast<uint32_t>(view.end / kIndexedTokens);
  // No score is negative, so their bits are in their order.
  std::vector<uint64_t> ranks(whole);
  for (uint32_t first = 0; first < whole; first += kPageIndexKeys) {
    float scores[kPageIndexKeys];
    kernels_.score_blocks(layout_.indexer, queries,
                          keys_of(layer, view.pages[first / kPageIndexKeys]), scores);
    for (uint32_t block = first; block < std::min<size_t>(first + kPageIndexKeys, whole); ++block)
      ranks[block] = (uint64_t{std::bit_cast<uint32_t>(scores[block - first])} << 32U) | ~block;
  }
  const std::span best = std::span(ranks).first(layout_.indexer.blocks);
  std::ranges::nth_element(ranks, ranks.begin() + std::ssize(best), std::greater());
  blocks.clear();
  for (const uint64_t rank : best) blocks.push_back(~static_cast<uint32_t>(rank));
  std::ranges::sort(blocks);
  if (view.end % kIndexedTokens != 0) blocks.push_back(whole);
}

void Indexer::gather(const HeadPages& from, std::span<const uint32_t> blocks,
                     const HeadPages& to) const {
  constexpr size_t kScaleBytes = kIndexedTokens * sizeof(float);
  const size_t numbers = scales_offset(layout_.type, layout_.head_size);
  const size_t values = part_bytes(layout_.type, layout_.head_size);
  const size_t block_bytes = numbers / kPageIndexKeys;
  for (size_t index = 0; index < blocks.size(); ++index) {
    const std::byte* in = from.at(blocks[index] * kIndexedTokens);
    std::byte* out = to.at(index * kIndexedTokens);
    const size_t source = blocks[index] % kPageIndexKeys;
    const size_t target = index % kPageIndexKeys;
    if (layout_.type == GGML_TYPE_I16) {
      copy_block_lines<16>(in, source, out, target, block_bytes / 16);
    } else {
      copy_block_lines<8>(in, source, out, target, block_bytes / 8);
    }
    std::memcpy(out + values + (target * block_bytes), in + values + (source * block_bytes),
                block_bytes);
    if (layout_.type == GGML_TYPE_F16) continue;
    for (const size_t scales : {numbers, values + numbers})
      copy_block_lines<kScaleBytes>(in + scales, source, out + scales, target, 1);
  }
}

}  // namespace reprise::native
