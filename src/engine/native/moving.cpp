#include "engine/native/moving.h"

#include <hwy/base.h>

#include <algorithm>
#include <array>

namespace reprise::native {
namespace {

// A head's keys in the page that has this place. Its values follow them.
uint16_t* head_at(const PagePlace& place, size_t offset) {
  return reinterpret_cast<uint16_t*>(place.pages[place.position / kPageTokens] + offset);
}

}  // namespace

void move_state(PagePlace from, PagePlace to, size_t count, const Config& config, const Rope& rope,
                const Kernels& kernels, ThreadPool& pool) {
  const size_t size = config.head_size;
  const std::vector<Rope::Turn> turns =
      rope.turns(static_cast<double>(to.position) - static_cast<double>(from.position));
  pool.run(config.layers * config.kv_heads, [&](size_t head, size_t /*thread*/) {
    const bool rotates = from.position != to.position && config.rotates(head / config.kv_heads);
    for (size_t done = 0, run = 0; done < count; done += run) {
      const size_t first = (from.position + done) % kPageTokens;
      const size_t column = (to.position + done) % kPageTokens;
      run = std::min(count - done, kPageTokens - std::max(first, column));
      const uint16_t* source =
          head_at({from.pages, from.position + done}, head * config.head_bytes());
      uint16_t* target = head_at({to.pages, to.position + done}, head * config.head_bytes());
      for (const Rope::Turn& turn : turns) {
        std::array<uint16_t, kPageTokens> x{};
        std::array<uint16_t, kPageTokens> y{};
        std::copy_n(source + (turn.x * kPageTokens) + first, run, x.begin());
        std::copy_n(source + (turn.y * kPageTokens) + first, run, y.begin());
        if (rotates) kernels.turn_keys(x.data(), y.data(), turn.cosine, turn.sine);
        std::copy_n(x.begin(), run, target + (turn.x * kPageTokens) + column);
        std::copy_n(y.begin(), run, target + (turn.y * kPageTokens) + column);
      }
      std::copy_n(source + ((kPageTokens + first) * size), run * size,
                  target + ((kPageTokens + column) * size));
    }
  });
}

float deviation(const float* values, const PagePlace& place, size_t layer, const Config& config) {
  const size_t size = config.head_size;
  float sum = 0;
  for (size_t head = 0; head < config.kv_heads; ++head) {
    const uint16_t* stored = head_at(place, config.head_offset(layer, head)) +
                             ((kPageTokens + (place.position % kPageTokens)) * size);
    for (size_t i = 0; i < size; ++i) {
      const float gap = *values++ - hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(stored[i]));
      sum += gap * gap;
    }
  }
  return sum;
}

}  // namespace reprise::native
