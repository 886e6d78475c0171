#include "engine/native/blend_ops.h"

#include <vector>

#include "engine/native/stored_head.h"

namespace reprise::native {

void move_state(PagePlace from, PagePlace to, size_t count, const KvGroup& layout,
                std::span<const arch::Rope* const> ropes, const Kernels& kernels,
                ThreadPool& pool) {
  const double distance = static_cast<double>(to.position) - static_cast<double>(from.position);
  pool.run(layout.layers * layout.kv_heads, [&](size_t task, size_t /*thread*/) {
    const size_t layer = task / layout.kv_heads;
    const arch::Rope* rope = from.position == to.position ? nullptr : ropes[layer];
    const std::vector<float> angles =
        rope != nullptr ? rope->shift(distance) : std::vector<float>();
    std::vector<float> key(layout.head_size);
    for (size_t i = 0; i < count; ++i) {
      const auto at = [&](const PagePlace& start, Part part) {
        return StoredHead(layout, {start.pages, start.position + i}, layer, task % layout.kv_heads,
                          part);
      };
      at(to, Part::kValue).copy_from(at(from, Part::kValue));
      if (rope == nullptr) {
        at(to, Part::kKey).copy_from(at(from, Part::kKey));
        continue;
      }
      at(from, Part::kKey).read(key.data(), kernels);
      rope->rotate(angles.data(), key.data());
      at(to, Part::kKey).write(key.data(), kernels);
    }
  });
}

float deviation(const float* values, const PagePlace& place, size_t layer, const KvGroup& layout,
                const Kernels& kernels) {
  std::vector<float> stored(layout.head_size);
  float sum = 0;
  for (size_t head = 0; head < layout.kv_heads; ++head) {
    StoredHead(layout, place, layer, head, Part::kValue).read(stored.data(), kernels);
    for (const float number : stored) {
      const float gap = *values++ - number;
      sum += gap * gap;
    }
  }
  return sum;
}

}  // namespace reprise::native
