#include "engine/native/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace reprise::native {
namespace {

// This many rows use a segment while it is in the processor's cache.
constexpr size_t kTaskRows = 96;
// Slices of up to this many tokens are split by segment.
constexpr size_t kFewTokens = 4;

size_t segments_seen(const PagePlace& place) {
  return ceil_div(place.position + 1, kSegmentTokens);
}

}  // namespace

Attention::Attention(const Config& config, const Kernels& kernels, ThreadPool& pool)
    : config_(config),
      kernels_(kernels),
      pool_(pool),
      group_(config.heads / config.kv_heads),
      partial_size_(config.head_size + kMaxLanes),
      task_tokens_(std::max(kTaskRows / group_, kFewTokens)),
      scratch_(pool.size(), task_tokens_ * group_ * partial_size_),
      rows_(pool.size(), std::vector<AttentionRow>(task_tokens_ * group_)) {}

void Attention::plan(std::span<const PagePlace> places) {
  places_ = places;
  tasks_.clear();
  slots_.clear();
  const size_t even_share = ceil_div(places.size() * config_.kv_heads, 4 * pool_.size());
  const size_t most_tokens = std::min(task_tokens_, hwy::RoundUpTo(even_share, 6));
  size_t slots = 0;
  for (size_t first = 0, count = 0; first < places.size(); first += count) {
    for (count = 1; count < most_tokens && first + count < places.size(); ++count) {
      if (places[first + count].pages.data() != places[first].pages.data()) break;
    }
    const size_t segments = segments_seen(places[first + count - 1]);
    const bool split = count <= kFewTokens;
    for (size_t token = first; token < first + count; ++token) {
      slots_.push_back({slots, split ? segments_seen(places[token]) : 1});
      slots += slots_.back().count * config_.heads;
    }
    const size_t at_once = split ? 1 : segments;
    for (size_t segment = 0; segment < segments; segment += at_once) {
      for (size_t kv_head = 0; kv_head < config_.kv_heads; ++kv_head) {
        tasks_.push_back({first, count, kv_head, segment, at_once});
      }
    }
  }
  // With the longest tasks first, the threads finish together.
  std::ranges::stable_sort(tasks_, std::greater(), [&](const Task& task) {
    const size_t seen = places[task.first_token + task.tokens - 1].position + 1;
    return task.tokens *
           std::min(seen - (task.first_segment * kSegmentTokens), task.segments * kSegmentTokens);
  });
  partials_.resize(std::max(partials_.size(), slots * partial_size_));
}

void Attention::store(size_t layer, const PagePlace& place, const float* keys,
                      const float* values) const {
  const size_t size = config_.head_size;
  const size_t column = place.position % kPageTokens;
  std::byte* page = place.pages[place.position / kPageTokens];
  for (size_t head = 0; head < config_.kv_heads; ++head, keys += size, values += size) {
    auto* stored = reinterpret_cast<uint16_t*>(page + config_.head_offset(layer, head));
    for (size_t first = 0; first < size; first += kMaxLanes) {
      std::array<uint16_t, kMaxLanes> halves{};
      kernels_.to_f16(keys + first, kMaxLanes, halves.data());
      for (size_t i = 0; i < kMaxLanes; ++i)
        stored[((first + i) * kPageTokens) + column] = halves[i];
    }
    kernels_.to_f16(values, size, stored + ((kPageTokens + column) * size));
  }
}

void Attention::scale(float* queries) const {
  const float factor =
      std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(config_.head_size));
  for (float& value : std::span(queries, config_.heads * config_.head_size)) value *= factor;
}

void Attention::run(size_t layer, const Rows& queries) {
  pool_.run(tasks_.size(),
            [&](size_t task, size_t thread) { run_task(tasks_[task], layer, queries, thread); });
}

void Attention::run_task(const Task& task, size_t layer, const Rows& queries, size_t thread) {
  const size_t size = config_.head_size;
  const size_t first_head = task.kv_head * group_;
  const size_t end_token = task.first_token + task.tokens;
  size_t first_token = task.first_token;
  for (size_t step = 0; step < task.segments; ++step) {
    const size_t segment = task.first_segment + step;
    while (segments_seen(places_[first_token]) <= segment) ++first_token;

    // A task's first segment goes straight to its slot, and later ones are merged into that.
    const std::span rows = std::span(rows_[thread]).first((end_token - first_token) * group_);
    const auto slot_of = [&](size_t row) {
      return partial(first_token + (row / group_), first_head + (row % group_), task.first_segment);
    };
    for (size_t row = 0, token = first_token; token < end_token; ++token) {
      for (size_t head = first_head; head < first_head + group_; ++head, ++row) {
        rows[row] = {queries[token] + (head * size), places_[token].position + 1,
                     step == 0 ? slot_of(row) : scratch_[thread] + (row * partial_size_)};
      }
    }
    kernels_.attend(
        {places_[first_token].pages, config_.head_offset(layer, task.kv_head), size, segment},
        rows);
    for (size_t row = 0; step > 0 && row < rows.size(); ++row) {
      kernels_.merge(slot_of(row), rows[row].partial, size);
    }
  }
}

void Attention::collect(size_t token, float* out) {
  const size_t size = config_.head_size;
  for (size_t head = 0; head < config_.heads; ++head, out += size) {
    float* total = partial(token, head, 0);
    for (size_t slot = 1; slot < slots_[token].count; ++slot) {
      kernels_.merge(total, partial(token, head, slot), size);
    }
    const float scale = 1 / total[size + 1];
    for (size_t i = 0; i < size; ++i) out[i] = total[i] * scale;
  }
}

void Attention::heed(size_t layer, const Rows& queries, size_t first_token, size_t tokens,
                     std::span<float> shares) {
  const size_t size = config_.head_size;
  std::vector<AttentionRow> rows;
  for (size_t head = 0; head < config_.heads; ++head) {
    for (size_t token = first_token; token < first_token + tokens; ++token)
      rows.push_back({queries[token] + (head * size), shares.size(), partial(token, head, 0)});
  }
  pool_.run(ceil_div(shares.size(), kSegmentTokens), [&](size_t segment, size_t /*thread*/) {
    const std::span rest = shares.subspan(segment * kSegmentTokens);
    for (size_t kv_head = 0; kv_head < config_.kv_heads; ++kv_head) {
      kernels_.heed(
          {places_[first_token].pages, config_.head_offset(layer, kv_head), size, segment},
          std::span(rows).subspan(kv_head * group_ * tokens, group_ * tokens),
          std::min(rest.size(), kSegmentTokens), rest.data());
    }
  });
}

float* Attention::partial(size_t token, size_t head, size_t slot) {
  const Slots& slots = slots_[token];
  return &partials_[(slots.first + (head * slots.count) + slot) * partial_size_];
}

}  // namespace reprise::native
