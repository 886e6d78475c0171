#include "engine/native/kv_pages.h"

#include <algorithm>
#include <span>

namespace reprise::native {
namespace {

void zero(std::span<std::byte> bytes) {
  std::ranges::fill(bytes, std::byte());
}

// `lines` each have so many `items`, of which the first are `kept`.
void trim_lines(std::span<std::byte> lines, size_t item_bytes, size_t kept,
                size_t items = kPageTokens) {
  for (; !lines.empty(); lines = lines.subspan(items * item_bytes))
    zero(lines.first(items * item_bytes).subspan(kept * item_bytes));
}

void trim_head(std::span<std::byte> head, const KvGroup& group, size_t tokens) {
  const size_t numbers = scales_offset(group.type, group.head_size);
  const size_t position_bytes = numbers / kPageTokens;
  const size_t number_bytes = position_bytes / group.head_size;
  const bool is_paired = group.type != GGML_TYPE_F16;
  const std::span keys = head.first(head.size() / group.parts());
  const std::span values = head.subspan(keys.size());
  trim_lines(keys.first(numbers), number_bytes * (is_paired ? 2 : 1), tokens);
  trim_lines(keys.subspan(numbers), sizeof(float), tokens);
  if (values.empty()) return;
  trim_lines(values.subspan(numbers), sizeof(float), tokens);

  // The last position that stays may share its items with the first that goes.
  const bool splits_pair = is_paired && tokens % 2 == 1;
  zero(values.first(numbers).subspan((splits_pair ? tokens + 1 : tokens) * position_bytes));
  for (size_t i = 0; splits_pair && i < group.head_size; ++i) {
    zero(values.subspan(((tokens - 1) * position_bytes) + (((2 * i) + 1) * number_bytes),
                        number_bytes));
  }
}

}  // namespace

void KvPages::trim(PageTable pages, size_t tokens, bool is_block) {
  const KvGroup& group = is_block ? layout_.sliding : layout_.full;
  for (size_t index = 0; PageId page : pages) {
    const std::span bytes(address(page), layout_.page().bytes);
    const size_t heads = group.heads_in_page(index++);
    for (size_t head = 0; head < heads && tokens < kPageTokens; ++head)
      trim_head(bytes.subspan(head * group.head_bytes(), group.head_bytes()), group, tokens);
    const std::span rest = bytes.subspan(heads * group.head_bytes());
    if (group.is_sparse()) {
      trim_lines(rest, sizeof(uint16_t),
                 std::min(tokens, kPageTokens) / arch::IndexerSpec::kBlockTokens,
                 layers::kPageIndexKeys);
    } else {
      zero(rest);
    }
  }
}

}  // namespace reprise::native
