#include "engine/native/moving.h"

#include <vector>

#include "engine/native/stored_head.h"

namespace reprise::native {

void move_state(PagePlace from, PagePlace to, size_t count, const Config& config, const Rope& rope,
                const Kernels& kernels, ThreadPool& pool) {
  const std::vector<float> angles =
      rope.shift(static_cast<double>(to.position) - static_cast<double>(from.position));
  pool.run(config.layers * config.kv_heads, [&](size_t task, size_t /*thread*/) {
    const size_t layer = task / config.kv_heads;
    std::vector<float> key(config.head_size);
    for (size_t i = 0; i < count; ++i) {
      const auto at = [&](const PagePlace& start, Part part) {
        return StoredHead(config, {start.pages, start.position + i}, layer, task % config.kv_heads,
                          part);
      };
      at(to, Part::kValue).copy_from(at(from, Part::kValue));
      if (from.position == to.position || !config.rotates(layer)) {
        at(to, Part::kKey).copy_from(at(from, Part::kKey));
        continue;
      }
      at(from, Part::kKey).read(key.data());
      rope.rotate(angles.data(), key.data());
      at(to, Part::kKey).write(key.data(), kernels);
    }
  });
}

float deviation(const float* values, const PagePlace& place, size_t layer, const Config& config) {
  std::vector<float> stored(config.head_size);
  float sum = 0;
  for (size_t head = 0; head < config.kv_heads; ++head) {
    StoredHead(config, place, layer, head, Part::kValue).read(stored.data());
    for (const float number : stored) {
      const float gap = *values++ - number;
      sum += gap * gap;
    }
  }
  return sum;
}

}  // namespace reprise::native
