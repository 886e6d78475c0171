#include "engine/native/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <ranges>
#include <utility>

#include "engine/native/stored_head.h"

namespace reprise::native {
namespace {

// This many rows use a segment while it is in the processor's cache.
constexpr size_t kTaskRows = 96;
// Slices of up to this many tokens are split by segment.
constexpr size_t kFewTokens = 8;
constexpr size_t kSegmentPages = kSegmentTokens / kPageTokens;

}  // namespace

Attention::Attention(const KvGroup& layout, const Kernels& kernels, ThreadPool& pool)
    : layout_(layout),
      kernels_(kernels),
      pool_(pool),
      group_(layout.heads / layout.kv_heads),
      partial_size_(layout.head_size + kMaxLanes),
      task_tokens_(std::max(kTaskRows / group_, kFewTokens)),
      indexer_(layout, kernels),
      scratch_(pool.size(), task_tokens_ * group_ * partial_size_),
      copied_(pool.size(), kSegmentPages * layout.head_bytes() / sizeof(float)),
      copied_pages_(pool.size()),
      rows_(pool.size(), std::vector<AttentionRow>(task_tokens_ * group_)) {
  // All segments of a gathered token take turns in the same pages.
  for (size_t thread = 0; thread < pool.size(); ++thread) {
    auto* first = reinterpret_cast<std::byte*>(copied_[thread]);
    for (size_t page = 0; page <= layout.indexer.blocks / layers::kPageIndexKeys; ++page) {
      copied_pages_[thread].push_back(
          reinterpret_cast<PageId>(first + (page % kSegmentPages * layout.head_bytes())));
    }
  }
}

void Attention::plan(std::vector<View> views) {
  views_ = std::move(views);
  for (View& view : views_) view.end = layout_.attended(view.length);
  chosen_.resize(std::max(chosen_.size(), views_.size()));
  tasks_.clear();
  members_.clear();
  slots_.clear();
  unmerged_.clear();
  const size_t even_share = ceil_div(views_.size() * layout_.kv_heads, 4 * pool_.size());
  const size_t most_tokens = std::min(task_tokens_, hwy::RoundUpTo(even_share, 6));
  std::vector<size_t> split;
  size_t slots = 0;
  for (size_t first = 0, end = 0; first < views_.size(); first = end) {
    while (end < views_.size() && views_[end].pages.data() == views_[first].pages.data()) ++end;
    const bool is_split = end - first <= kFewTokens;
    size_t dense_end = first;
    for (size_t token = first; token < end; ++token) {
      const View& view = views_[token];
      slots_.push_back({slots, is_split ? view.end_segment() - view.first_segment() : 1});
      slots += slots_.back().count * layout_.heads;
      if (slots_.back().count > 1) unmerged_.push_back(token);
      if (view.is_gathered()) {
        const size_t each = is_split ? 1 : view.end_segment();
        for (size_t segment = 0; segment < view.end_segment(); segment += each)
          add_tasks(std::views::single(token), segment, segment + each);
      } else if (is_split) {
        split.push_back(token);
      } else {
        dense_end = token + 1;
      }
    }
    for (size_t token = first; token < dense_end; token += most_tokens) {
      const auto run = std::views::iota(token, std::min(token + most_tokens, dense_end));
      add_tasks(run, views_[token].first_segment(), views_[run.back()].end_segment());
    }
  }
  plan_segments(std::move(split));
  divide_heads();
  // With the longest tasks first, the threads finish together.
  std::ranges::stable_sort(tasks_, std::greater(), [&](const Task& task) {
    const View& last = views_[members_[task.first_member + task.tokens - 1]];
    return task.tokens * (std::min(last.end, task.end_segment * kSegmentTokens) -
                          std::max(last.begin, task.first_segment * kSegmentTokens));
  });
  partials_.resize(std::max(partials_.size(), slots * partial_size_));
}

void Attention::add_tasks(const auto& tokens, size_t first_segment, size_t end_segment) {
  for (size_t kv_head = 0; kv_head < layout_.kv_heads; ++kv_head)
    tasks_.push_back(
        {members_.size(), tokens.size(), kv_head * group_, group_, first_segment, end_segment});
  std::ranges::copy(tokens, std::back_inserter(members_));
}

// With few KV heads and a short sequence, there would be fewer tasks than threads.
void Attention::divide_heads() {
  constexpr size_t kFewestHeads = 4;
  const size_t parts = pool_.size() / std::max<size_t>(tasks_.size(), 1);
  if (parts < 2) return;
  const size_t each = std::max(ceil_div(group_, parts), kFewestHeads);
  for (Task task : std::exchange(tasks_, {})) {
    for (size_t left = group_; left > 0; left -= task.heads, task.first_head += task.heads) {
      task.heads = std::min(each, left);
      tasks_.push_back(task);
    }
  }
}

PageTable Attention::pages_of_segment(size_t token, size_t segment) const {
  const size_t pages = kSegmentPages * layout_.block_pages;
  const PageTable rest = views_[token].pages.subspan(segment * pages);
  return rest.first(std::min(rest.size(), pages));
}

void Attention::plan_segments(std::vector<size_t> tokens) {
  std::ranges::sort(tokens, {}, [&](size_t t) { return views_[t].end; });
  std::vector<size_t> within;
  for (size_t segment = 0; !tokens.empty(); ++segment) {
    std::erase_if(tokens, [&](size_t token) { return views_[token].end_segment() <= segment; });
    within.clear();
    std::ranges::copy_if(tokens, std::back_inserter(within),
                         [&](size_t token) { return views_[token].first_segment() <= segment; });
    for (std::span rest(within); !rest.empty();) {
      const PageTable pages = pages_of_segment(rest.front(), segment);
      const auto others = std::ranges::stable_partition(rest, [&](size_t token) {
        return std::ranges::equal(pages_of_segment(token, segment), pages);
      });
      const size_t count = std::min(rest.size() - others.size(), task_tokens_);
      add_tasks(rest.first(count), segment, segment + 1);
      rest = rest.subspan(count);
    }
  }
}

void Attention::store(size_t layer, const PagePlace& place, const float* keys,
                      const float* values) const {
  const size_t size = layout_.head_size;
  for (size_t head = 0; head < layout_.kv_heads; ++head) {
    StoredHead(layout_, place, layer, head, Part::kKey).write(keys + (head * size), kernels_);
    if (!layout_.is_latent)
      StoredHead(layout_, place, layer, head, Part::kValue).write(values + (head * size), kernels_);
  }
}

void Attention::choose(size_t layer, size_t token, const float* index_queries) {
  if (const View& view = views_[token]; view.is_gathered())
    indexer_.choose(layer, {view.pages, 0, view.length}, index_queries, chosen_[token]);
}

void Attention::scale(float* queries, const arch::Scoring& scoring, size_t position) const {
  const float factor = std::numbers::log2e_v<float> / scoring.divisor * scoring.sharpness(position);
  native::scale({queries, layout_.heads * layout_.head_size}, factor);
  if (layout_.type == GGML_TYPE_F16) return;
  const size_t size = layout_.head_size;
  for (float* query = queries; query < queries + (layout_.heads * size); query += size) {
    if (layout_.type == GGML_TYPE_Q8_0) kernels_.hadamard(query, size);  // As the keys are.
    int16_t numbers[kMaxHeadSize];
    query[size / 2] = kernels_.to_i16(query, size, numbers);
    std::memcpy(query, numbers, size * sizeof(int16_t));
  }
}

void Attention::run(size_t layer, const Rows& queries) {
  pool_.run(tasks_.size(),
            [&](size_t task, size_t thread) { run_task(tasks_[task], layer, queries, thread); });
  merge_slots();
}

void Attention::merge_slots() {
  // So many merges take about as long as waking the other threads.
  constexpr size_t kTaskMerges = 64;
  size_t most = 1;
  for (const size_t token : unmerged_) most = std::max(most, slots_[token].count);
  const size_t rows = unmerged_.size() * layout_.heads;
  const size_t each = ceil_div(kTaskMerges, most);
  pool_.run(ceil_div(rows, each), [&](size_t task, size_t /*thread*/) {
    for (size_t row = task * each; row < std::min(rows, (task + 1) * each); ++row) {
      const size_t token = unmerged_[row / layout_.heads];
      const size_t head = row % layout_.heads;
      for (size_t slot = 1; slot < slots_[token].count; ++slot)
        kernels_.merge(partial(token, head, 0), partial(token, head, slot), layout_.head_size);
    }
  });
}

// `token` is the task's last, which sees furthest.
AttentionSegment Attention::open_segment(size_t layer, size_t kv_head, size_t segment, size_t token,
                                         size_t thread) {
  const View& view = views_[token];
  AttentionSegment opened{head_pages(layout_, view.pages, layer, kv_head), layout_.head_size,
                          segment, layout_.type};
  if (view.is_gathered()) {
    constexpr size_t kBlocks = kSegmentPages * layers::kPageIndexKeys;
    const std::span rest = std::span(chosen_[token]).subspan(segment * kBlocks);
    const HeadPages copy{copied_pages_[thread], 1, 0};
    indexer_.gather(std::exchange(opened.head, copy), rest.first(std::min(rest.size(), kBlocks)),
                    copy);
  } else if (layout_.is_latent) {
    auto* values = reinterpret_cast<std::byte*>(copied_[thread]);
    opened.values = values;
    const size_t end = std::min(view.end, (segment + 1) * kSegmentTokens);
    for (size_t at = segment * kSegmentTokens; at < end;
         at += kPageTokens, values += layout_.head_bytes())
      kernels_.keys_as_values(layout_.type, layout_.head_size, opened.head.at(at), values,
                              opened.head.at(std::min(at + kPageTokens, end - 1)));
  }
  return opened;
}

void Attention::run_task(const Task& task, size_t layer, const Rows& queries, size_t thread) {
  const size_t size = layout_.head_size;
  const size_t first_head = task.first_head;
  const std::span members = std::span(members_).subspan(task.first_member, task.tokens);
  for (size_t segment = task.first_segment; segment < task.end_segment; ++segment) {
    const auto reaches = [&](size_t t) { return views_[t].end_segment() > segment; };
    const auto starts_later = [&](size_t t) { return views_[t].first_segment() > segment; };
    const std::span tokens(std::ranges::find_if(members, reaches),
                           std::ranges::find_if(members, starts_later));

    // A result goes straight to its slot, unless that has an earlier segment's to be merged with.
    const std::span rows = std::span(rows_[thread]).first(tokens.size() * task.heads);
    for (size_t row = 0; const size_t token : tokens) {
      const View& view = views_[token];
      const size_t slot = segment - view.first_segment();
      for (size_t head = first_head; head < first_head + task.heads; ++head, ++row) {
        rows[row] = {queries[token] + (head * size), view.begin, view.end,
                     slot < slots_[token].count ? partial(token, head, slot)
                                                : scratch_[thread] + (row * partial_size_)};
      }
    }
    kernels_.attend(open_segment(layer, first_head / group_, segment, tokens.back(), thread), rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      if (rows[row].partial != scratch_[thread] + (row * partial_size_)) continue;
      kernels_.merge(partial(tokens[row / task.heads], first_head + (row % task.heads), 0),
                     rows[row].partial, size);
    }
  }
}

void Attention::collect(size_t token, std::span<const float> sinks, float* out) {
  const size_t size = layout_.head_size;
  for (size_t head = 0; head < layout_.heads; ++head, out += size) {
    float* total = partial(token, head, 0);
    if (!sinks.empty())
      total[size + 1] += std::exp2((sinks[head] * std::numbers::log2e_v<float>)-total[size]);
    const float scale = 1 / total[size + 1];
    for (size_t i = 0; i < size; ++i) out[i] = total[i] * scale;
    // The values were rotated, since they are the keys.
    if (layout_.is_latent && layout_.type == GGML_TYPE_Q8_0) kernels_.hadamard(out, size);
  }
}

void Attention::add_mass(size_t layer, const Rows& queries, size_t first_token, size_t tokens,
                         std::span<float> mass) {
  const size_t size = layout_.head_size;
  std::vector<AttentionRow> rows;
  for (size_t head = 0; head < layout_.heads; ++head) {
    for (size_t token = first_token; token < first_token + tokens; ++token)
      rows.push_back({queries[token] + (head * size), 0, mass.size(), partial(token, head, 0)});
  }
  pool_.run(ceil_div(mass.size(), kSegmentTokens), [&](size_t segment, size_t /*thread*/) {
    const std::span rest = mass.subspan(segment * kSegmentTokens);
    for (size_t kv_head = 0; kv_head < layout_.kv_heads; ++kv_head) {
      kernels_.add_attention_mass(
          {head_pages(layout_, views_[first_token].pages, layer, kv_head), size, segment,
           layout_.type},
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
