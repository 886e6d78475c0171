// Draws tokens where the logits are, by the rules of `Draw::run`.
//
// Nothing is sorted. Top-k, top-p and the draw itself each ask where a running sum passes a target,
// which a radix selection answers. Weights are integers, so no sum depends on the order of threads.
#pragma once

#include "engine/cuda/kernels/common.cuh"

namespace reprise::cuda {

class DrawingBlock {
 public:
  REPRISE_DEVICE explicit DrawingBlock(const SampleParams& params)
      : params_(params),
        draw_(params.draws[block_x()]),
        candidates_(params.candidates[block_x()]),
        shared_(*reinterpret_cast<Shared*>(shared_memory())) {}

  REPRISE_DEVICE void run() {
    DrawParams& result = params_.draws[block_x()];
    float* originals = params_.originals[block_x()];
    if (draw_.top_logprobs >= 0) score(originals, result);
    adjust();
    const bool is_forced = draw_.forced >= 0 && __builtin_isfinite(draw_.logits[draw_.forced]);
    const int token = is_forced ? draw_.forced : choose();
    if (token < 0 || thread_index() > 0) return;
    result.chosen = {token, draw_.top_logprobs < 0 ? 0 : originals[token]};
  }

 private:
  static constexpr int kDigitBits = 10;
  static constexpr int kBuckets = SampleParams::kBuckets;
  static constexpr float kWholeWeight = 0x1p31F;

  struct Shared {
    uint64_t for_reductions[kWarpLanes];
    // A bucket's sum is two words, since only those can be added to atomically at once.
    uint32_t lows[kBuckets], highs[kBuckets], counts[kBuckets];
    uint64_t target, key;
    uint32_t count, digit;
  };
  static_assert(sizeof(Shared) <= SampleParams::kSharedBytes);

  template <class Body>
  REPRISE_DEVICE static void for_each(int64_t count, const Body& body) {
    for (int index = thread_index(); index < count; index += thread_count()) body(index);
  }

  // Calls `body(token, logit)`, in ascending order for each thread. Several loads are under way at
  // once.
  template <class Body>
  REPRISE_DEVICE void for_each_logit(const float* logits, const Body& body) const {
    constexpr int kBatch = 4;
    const int stride = 4 * thread_count();
    for (int first = 4 * thread_index(); first < params_.vocabulary; first += kBatch * stride) {
      Float4 quads[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        quads[i] =
            load<Float4>(logits + min(first + (i * stride), (params_.vocabulary - 1) / 4 * 4));
#pragma unroll
      for (int i = 0; i < 4 * kBatch; ++i) {
        const int token = first + (i / 4 * stride) + (i % 4);
        if (token < params_.vocabulary) body(token, quads[i / 4][i % 4]);
      }
    }
  }

  REPRISE_DEVICE void adjust() const {
    float* logits = draw_.logits;
    for_each(draw_.biases.count,
             [&](int i) { logits[draw_.biases.items[i].token] += draw_.biases.items[i].value; });
    __syncthreads();
    for_each(draw_.penalties.count, [&](int i) {
      const auto [token, subtracted] = draw_.penalties.items[i];
      const float logit = logits[token];
      const float penalty = draw_.repetition_penalty;
      logits[token] = (logit > 0 ? logit / penalty : logit * penalty) - subtracted;
    });
    __syncthreads();
    for_each(draw_.banned.count, [&](int i) { logits[draw_.banned.items[i]] = -kInfinity; });
    __syncthreads();
    // A warp reads 32 words of the mask at once, and then a lane has one bit of each.
    const auto words = static_cast<int>(draw_.mask.count);
    for (int first = warp_index() * kWarpLanes; first < words; first += thread_count()) {
      const uint32_t own =
          first + lane_index() < words ? draw_.mask.items[first + lane_index()] : ~0U;
      for (int word = 0; word < kWarpLanes; ++word) {
        const int token = (32 * (first + word)) + lane_index();
        const bool is_allowed = ((shuffle(own, word) >> lane_index()) & 1U) != 0;
        if (!is_allowed && token < params_.vocabulary) logits[token] = -kInfinity;
      }
    }
    __syncthreads();
  }

  // Of the likeliest token. Those whose logits are not numbers count as impossible.
  REPRISE_DEVICE uint64_t best_key(const float* logits) const {
    float peak = -kInfinity;
    int best = 0;
    for_each_logit(logits, [&](int token, float logit) {
      if (logit > peak) {
        peak = logit;
        best = token;
      }
    });
    return block_reduce<Max>(RankKey::of(peak, best));
  }

  // Lists the tokens from `floor` up, in no order. Above its `RankKey`, each has a digit that
  // spreads the `range` under the peak evenly, so that the first pass of a selection narrows much.
  REPRISE_DEVICE void gather(const float* logits, float floor, float range) {
    if (thread_index() == 0) shared_.count = 0;
    __syncthreads();
    const float scale = kBuckets / range;
    for_each_logit(logits, [&](int token, float logit) {
      if (!(logit >= floor)) return;
      const auto depth = static_cast<uint64_t>(min((peak_ - logit) * scale, kBuckets - 1.0F));
      candidates_[atomic_add(&shared_.count, 1)] =
          ((kBuckets - 1 - depth) << RankKey::kBits) | RankKey::of(logit, token);
    });
    __syncthreads();
    count_ = static_cast<int>(shared_.count);
    __syncthreads();
  }

  REPRISE_DEVICE uint32_t weight_of(float logit, float temperature) const {
    return static_cast<uint32_t>(
        __builtin_rintf(exp((logit - peak_) / temperature) * kWholeWeight));
  }

  template <class Measure>
  REPRISE_DEVICE uint64_t total_of(const Measure& measure) const {
    uint64_t total = 0;
    for_each(count_, [&](int i) { total += measure(candidates_[i]); });
    return block_reduce<Add>(total);
  }

  // Going down the buckets, finds the one in which their sum passes the target, and takes those
  // before it off the target. It is for the first warp, and a lane has a run of buckets.
  REPRISE_DEVICE void find_bucket(uint64_t target) const {
    constexpr int kRun = kBuckets / kWarpLanes;
    const int lane = lane_index();
    const int top = kBuckets - 1 - (lane * kRun);
    const auto sum_of = [&](int bucket) {
      return (uint64_t{shared_.highs[bucket]} << 32U) | shared_.lows[bucket];
    };
    uint64_t own = 0;
    // Each lane starts at another bank.
    for (int i = 0; i < kRun; ++i) own += sum_of(top - ((i + lane) % kRun));
    uint64_t through = own;
    for (int distance = 1; distance < kWarpLanes; distance *= 2) {
      const uint64_t earlier = shuffle(through, max(lane - distance, 0));
      if (lane >= distance) through += earlier;
    }
    if (target >= through || target < through - own) return;
    target -= through - own;
    int bucket = top;
    for (; target >= sum_of(bucket); --bucket) target -= sum_of(bucket);
    shared_.target = target;
    shared_.digit = bucket;
    shared_.count = shared_.counts[bucket];
  }

  // Going down by key, the candidate at which the sum of `measure` passes `target`, which must be
  // under the total. So many leading bits of the keys are `skipped`.
  template <class Measure>
  REPRISE_DEVICE uint64_t select(const Measure& measure, uint64_t target, int skipped = 0) const {
    uint64_t known = 0;  // The digits found so far, and their mask.
    uint64_t mask = 0;
    const auto is_left = [&](uint64_t key) {
      return ((key << skipped) & mask) == known && measure(key) > 0;
    };
    for (int shift = 64 - kDigitBits, left = 2; left > 1; shift = max(shift - kDigitBits, 0)) {
      for_each(kBuckets,
               [&](int i) { shared_.lows[i] = shared_.highs[i] = shared_.counts[i] = 0; });
      __syncthreads();
      for_each(count_, [&](int i) {
        const uint64_t key = candidates_[i];
        if (!is_left(key)) return;
        const auto bucket = static_cast<int>(((key << skipped) >> shift) % kBuckets);
        const uint32_t amount = measure(key);
        if (atomic_add(&shared_.lows[bucket], amount) > ~amount)
          atomic_add(&shared_.highs[bucket], 1);
        atomic_add(&shared_.counts[bucket], 1);
      });
      __syncthreads();
      if (warp_index() == 0) find_bucket(target);
      __syncthreads();
      target = shared_.target;
      left = static_cast<int>(shared_.count);
      known |= uint64_t{shared_.digit} << shift;
      mask |= uint64_t{kBuckets - 1} << shift;
    }
    for_each(count_, [&](int i) {
      if (is_left(candidates_[i])) shared_.key = candidates_[i];
    });
    __syncthreads();
    const uint64_t key = shared_.key;
    __syncthreads();
    return key;
  }

  // The key of the last of so many likeliest candidates, or 0 if that is all of them.
  REPRISE_DEVICE uint64_t cut_at(int count) const {
    if (count == 0 || count >= count_) return 0;
    return select([](uint64_t /*key*/) { return 1U; }, count - 1);
  }

  // Returns a negative number if there is no token.
  REPRISE_DEVICE int choose() {
    const uint64_t best = best_key(draw_.logits);
    peak_ = RankKey::number(best);
    if (!__builtin_isfinite(peak_)) return -1;
    const float temperature = draw_.temperature;
    if (temperature == 0) return RankKey::index(best);
    const float range = params_.negligible * temperature;
    gather(draw_.logits, max(peak_ - range, std::numeric_limits<float>::lowest()), range);

    uint64_t cut = cut_at(draw_.top_k);
    uint32_t lightest = 0;
    const auto measure = [&](uint64_t key) {
      const uint32_t weight = key < cut ? 0 : weight_of(RankKey::number(key), temperature);
      return weight < lightest ? 0 : weight;
    };
    if (draw_.top_p < 1) {
      const uint64_t total = total_of(measure);
      const auto share = static_cast<uint64_t>(static_cast<double>(total) * draw_.top_p);
      cut = select(measure, share > 0 ? share - 1 : 0);
    }
    lightest = static_cast<uint32_t>(min(draw_.min_p, 1.0F) * kWholeWeight);
    const auto point = static_cast<uint64_t>(
        (static_cast<unsigned __int128>(draw_.random_bits) * total_of(measure)) >> 64U);
    // Without top-k and top-p, candidates stand in the order of their tokens, a key's last bits.
    const int skipped = draw_.top_k > 0 || draw_.top_p < 1
                            ? 0
                            : __builtin_clzll(static_cast<uint64_t>(params_.vocabulary));
    return RankKey::index(select(measure, point, skipped));
  }

  // Copies the logits, lists the likeliest, and sets the normalizer.
  REPRISE_DEVICE void score(float* originals, DrawParams& result) {
    peak_ = RankKey::number(best_key(draw_.logits));
    float total = 0;
    for_each_logit(draw_.logits, [&](int token, float logit) {
      originals[token] = logit;
      total += exp(logit - peak_);
    });
    const float normalizer = peak_ + (kLn2 * log2(block_reduce<Add>(total)));
    if (thread_index() == 0) result.normalizer = normalizer;
    if (draw_.top_logprobs == 0 || !__builtin_isfinite(peak_)) return;

    gather(originals, std::numeric_limits<float>::lowest(), params_.negligible);
    const uint64_t cut = cut_at(draw_.top_logprobs);
    if (thread_index() == 0) {
      shared_.count = 0;
      result.top_count = min(draw_.top_logprobs, count_);
    }
    __syncthreads();
    for_each(count_, [&](int i) {
      const uint64_t key = candidates_[i];
      if (key >= cut)
        draw_.top[atomic_add(&shared_.count, 1)] = {RankKey::index(key), RankKey::number(key)};
    });
  }

  const SampleParams& params_;
  const DrawParams draw_;
  uint64_t* candidates_;
  Shared& shared_;
  int count_ = 0;
  float peak_ = 0;
};

REPRISE_KERNEL(sample, 1024, SampleParams) {
  DrawingBlock(params).run();
}

}  // namespace reprise::cuda
