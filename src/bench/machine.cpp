#include "bench/machine.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <vector>

#include "base/clock.h"
#include "base/files.h"

#define HWY_DISABLED_TARGETS                                                                   \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_SVE | \
   HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_SCALAR)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/machine.cpp"
#include <hwy/foreach_target.h>  // Compiles this file again for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace reprise::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kTag;

// Each returns how much it has done. The sums go to `data`, or the compiler would leave them out.

double multiply_and_add(float* data, size_t /*size*/) {
  constexpr size_t kSums = HWY_REGISTERS >= 32 ? 24 : 12;
  constexpr size_t kRounds = size_t{1} << 24U;
  const auto factor = hn::Load(kTag, data);
  hn::Vec<decltype(kTag)> sums[kSums];
  for (size_t i = 0; i < kSums; ++i) sums[i] = hn::Load(kTag, data + (i * hn::Lanes(kTag)));
  for (size_t round = 0; round < kRounds; ++round) {
    for (auto& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
  for (size_t i = 0; i < kSums; ++i) hn::Store(sums[i], kTag, data + (i * hn::Lanes(kTag)));
  return static_cast<double>(kRounds * kSums * hn::Lanes(kTag));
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
HWY_EXPORT(read_memory);

MachineLimits MachineLimits::measure(size_t threads) {
  constexpr size_t kBytes = size_t{1} << 30U;
  const size_t share = kBytes / threads / 4096 * 1024;
  const Mapping memory = reserve_memory(kBytes);
  std::memset(memory.get(), 0, kBytes);
  const auto best_rate = [&](double (*work)(float*, size_t)) {
    double best = 0;
    for (int attempt = 0; attempt < 5; ++attempt) {
      const Clock::time_point start = Clock::now();
      std::vector<std::future<double>> parts(threads);
      for (size_t i = 0; i < threads; ++i) {
        parts[i] = std::async(std::launch::async, work,
                              reinterpret_cast<float*>(memory.get()) + (i * share), share);
      }
      double done = 0;
      for (auto& part : parts) done += part.get();
      best = std::max(best, 1000 * done / milliseconds_since(start));
    }
    return best;
  };
  return {best_rate(HWY_DYNAMIC_POINTER(multiply_and_add)),
          best_rate(HWY_DYNAMIC_POINTER(read_memory))};
}

}  // namespace reprise::bench
#endif
