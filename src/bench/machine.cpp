#include "bench/machine.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <vector>

#include "base/clock.h"
#include "base/files.h"

#define HWY_DISABLED_TARGETS                                                                \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_SVE | HWY_SVE2 | \
   HWY_SVE_256 | HWY_SVE2_128 | HWY_SCALAR)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/machine.cpp"
#include <hwy/foreach_target.h>  // Compiles this file again for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace reprise::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kTag;

// Each returns how much it has done. The sums go to `data`, or the compiler would leave them out.

// A step multiplies and adds in each of `lanes`. There are enough sums to hide its latency.
template <class Lanes, class Step>
double sum_in_registers(Lanes lanes, float* data, const Step& step) {
  constexpr size_t kSums = HWY_REGISTERS >= 32 ? 24 : 12;
  constexpr size_t kRounds = size_t{1} << 16U;
  hn::Vec<decltype(kTag)> sums[kSums];
  for (size_t i = 0; i < kSums; ++i) sums[i] = hn::Load(kTag, data + (i * hn::Lanes(kTag)));
  for (size_t round = 0; round < kRounds; ++round) {
    HWY_UNROLL(24)
    for (auto& sum : sums) sum = step(sum);
  }
  for (size_t i = 0; i < kSums; ++i) hn::Store(sums[i], kTag, data + (i * hn::Lanes(kTag)));
  return static_cast<double>(kRounds * kSums * hn::Lanes(lanes));
}

double multiply_and_add(float* data, size_t /*size*/) {
  const auto factor = hn::Load(kTag, data);
  return sum_in_registers(kTag, data, [&](auto sum) { return hn::MulAdd(factor, factor, sum); });
}

double multiply_and_add_bytes(float* data, size_t /*size*/) {
  constexpr hn::ScalableTag<uint8_t> kBytes;
  constexpr hn::ScalableTag<int8_t> kSignedBytes;
  constexpr hn::ScalableTag<int32_t> kInts;
  const auto factor = hn::BitCast(kSignedBytes, hn::Load(kTag, data));
  // Each sum is its own other factor, so that no product can be moved out of the loop.
  return sum_in_registers(kBytes, data, [&](auto sum) {
    if constexpr (!HWY_ARCH_X86) {
      return hn::BitCast(kTag, hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kSignedBytes, sum),
                                                          factor, hn::BitCast(kInts, sum)));
    } else if constexpr (HWY_TARGET <= HWY_AVX3_DL) {
      return hn::BitCast(kTag, hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kBytes, sum), factor,
                                                          hn::BitCast(kInts, sum)));
    } else {
      // Without VNNI, sums of 16 bits are the fastest that x86 has.
      constexpr hn::ScalableTag<int16_t> kShorts;
      const auto pairs = hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, sum), factor);
      return hn::BitCast(kTag, hn::Add(hn::BitCast(kShorts, sum), pairs));
    }
  });
}

double read_memory(float* data, size_t size) {
  constexpr size_t kLine = 16;
  constexpr size_t kAhead = 2048;
  auto sum = hn::Zero(kTag);
  for (size_t i = 0; i + kAhead < size; i += kLine) {
    __builtin_prefetch(data + i + kAhead, 0, 2);  // As the engine does.
    sum = hn::Or(sum, hn::Load(kTag, data + i));
  }
  hn::Store(sum, kTag, data);
  return static_cast<double>(size * sizeof(float));
}

}  // namespace reprise::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::bench {

HWY_EXPORT(multiply_and_add);
HWY_EXPORT(multiply_and_add_bytes);
HWY_EXPORT(read_memory);

MachineLimits MachineLimits::measure(size_t threads) {
  constexpr size_t kBytes = size_t{1} << 30U;
  const size_t share = kBytes / threads / 4096 * 1024;
  const Mapping memory = reserve_memory(kBytes);
  std::memset(memory.get(), 0, kBytes);
  // Each thread does its work once, and again until the time is up.
  const auto best_rate = [&](double (*work)(float*, size_t), double milliseconds) {
    double best = 0;
    for (int attempt = 0; attempt < 5; ++attempt) {
      const Clock::time_point start = Clock::now();
      std::vector<std::future<double>> parts(threads);
      for (size_t i = 0; i < threads; ++i) {
        parts[i] = std::async(std::launch::async, [&, i] {
          float* data = reinterpret_cast<float*>(memory.get()) + (i * share);
          double part = work(data, share);
          while (milliseconds_since(start) < milliseconds) part += work(data, share);
          return part;
        });
      }
      double done = 0;
      for (auto& part : parts) done += part.get();
      best = std::max(best, 1000 * done / milliseconds_since(start));
    }
    return best;
  };
  return {best_rate(HWY_DYNAMIC_POINTER(multiply_and_add), 40),
          best_rate(HWY_DYNAMIC_POINTER(multiply_and_add_bytes), 40),
          best_rate(HWY_DYNAMIC_POINTER(read_memory), 0)};
}

}  // namespace reprise::bench
#endif
