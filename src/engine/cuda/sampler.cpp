#include "engine/cuda/sampler.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>
#include <vector>

namespace reprise::cuda {
namespace {

// Lays lists out one after another. Each starts at a multiple of eight bytes.
class ListWriter {
 public:
  explicit ListWriter(std::byte* at) : at_(at) {}

  static size_t bytes_for(const Draw& draw, size_t top) {
    const size_t items =
        draw.settings->logit_bias.size() + draw.penalties.size() + draw.banned.size() + top;
    return (items * sizeof(TokenValue)) + round_up(draw.mask.size_bytes(), 8);
  }

  template <class Item>
  Item* take(size_t count) {
    return reinterpret_cast<Item*>(std::exchange(at_, at_ + round_up(count * sizeof(Item), 8)));
  }

  template <class Item>
  List<Item> write(const auto& range) {
    Item* items = take<Item>(range.size());
    for (Item* next = items; const auto& item : range) {
      if constexpr (std::is_same_v<Item, TokenValue>) {
        const auto& [token, value] = item;
        *next++ = {token, value};
      } else {
        *next++ = item;
      }
    }
    return {items, std::ssize(range)};
  }

 private:
  std::byte* at_;
};

std::optional<Sample> sample_of(const DrawParams& params) {
  if (params.chosen.token < 0) return std::nullopt;
  const auto scored = [&](TokenValue each) {
    return ScoredToken{each.token, each.value - params.normalizer};
  };
  Sample sample{scored(params.chosen)};
  const std::span top(params.top, params.top_count);
  std::ranges::sort(top, {}, [](TokenValue each) { return std::pair(-each.value, each.token); });
  std::ranges::transform(top, std::back_inserter(sample.top), scored);
  return sample;
}

}  // namespace

Sampler::Sampler(Arena& arena, size_t vocabulary, size_t processors)
    : vocabulary_(vocabulary), wave_draws_(std::clamp<size_t>(processors / 2, 8, 64)) {
  const size_t stride = round_up(vocabulary, 4);
  params_ = {nullptr,
             {arena.take<uint64_t>(wave_draws_ * stride), static_cast<int64_t>(stride)},
             {arena.take<float>(wave_draws_ * stride), static_cast<int64_t>(stride)},
             static_cast<int>(vocabulary),
             kNegligibleLogit};
}

void Sampler::run(Rows logits, std::span<Draw> draws) {
  Device& device = Device::get();
  const auto within = [&](size_t count) { return static_cast<int>(std::min(count, vocabulary_)); };
  size_t bytes = draws.size() * sizeof(DrawParams);
  for (const Draw& draw : draws)
    bytes += ListWriter::bytes_for(draw, within(draw.settings->top_logprobs.value_or(0)));
  if (bytes > pinned_bytes_) {
    pinned_ = device.allocate_pinned(2 * bytes);
    pinned_bytes_ = 2 * bytes;
  }

  ListWriter writer(pinned_.get());
  auto* const all = writer.take<DrawParams>(draws.size());
  for (DrawParams* next = all; const Draw& draw : draws) {
    const Sampling& settings = *draw.settings;
    std::map<Token, float> biases;
    for (const auto& [token, bias] : settings.logit_bias) biases[token] += bias;
    *next++ = {.logits = logits[static_cast<int>(draw.row)],
               .biases = writer.write<TokenValue>(biases),
               .penalties = writer.write<TokenValue>(draw.penalties),
               .banned = writer.write<int>(draw.banned),
               .mask = writer.write<uint32_t>(draw.mask),
               .random_bits = draw.random_bits(),
               .repetition_penalty = settings.repetition_penalty,
               .temperature = settings.temperature,
               .top_p = settings.top_p,
               .min_p = settings.min_p,
               .top_k = within(settings.top_k),
               .forced = draw.forced.value_or(-1),
               .top_logprobs = settings.top_logprobs ? within(*settings.top_logprobs) : -1,
               .top = writer.take<TokenValue>(within(settings.top_logprobs.value_or(0)))};
  }
  const size_t threads = std::clamp<size_t>(std::bit_floor(vocabulary_ / 16), 64, 1024);
  for (size_t first = 0; first < draws.size(); first += wave_draws_) {
    params_.draws = all + first;
    device.launch({"sample",
                   {std::min(wave_draws_, draws.size() - first)},
                   threads,
                   SampleParams::kSharedBytes},
                  params_);
  }
  device.wait();
  for (size_t i = 0; i < draws.size(); ++i) draws[i].result = sample_of(all[i]);
}

}  // namespace reprise::cuda
