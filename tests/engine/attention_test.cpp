#include "engine/native/attention.h"

#include <cmath>
#include <numeric>
#include <random>

#include "support/property.h"

namespace reprise::testing {
namespace {

// One head over pages that start out as garbage, beside the same sums in doubles. It sees
// the positions from `first` on.
double error_of_attention(const native::Kernels& kernels, ggml_type type, std::vector<float> query,
                          const std::vector<std::vector<float>>& keys,
                          const std::vector<std::vector<float>>& values, size_t first) {
  const size_t size = query.size();
  const native::KvGroup layout{
      .layers = 1, .heads = 1, .kv_heads = 1, .head_size = size, .type = type};
  std::vector<PageId> pages(ceil_div(keys.size(), native::kPageTokens));
  HostPages store(layout.block_bytes(), pages.size());
  for (size_t i = 0; i < pages.size(); ++i) pages[i] = store.page(i);
  store.upload(pages, 0, std::vector(pages.size() * layout.block_bytes(), std::byte{0xFF}));
  native::ThreadPool pool(1);
  native::Attention attention(layout, kernels, pool);

  std::vector<double> expected(size);
  double total = 0;
  double largest = 1e-9;
  for (size_t at = 0; at < keys.size(); ++at) {
    attention.store(0, {pages, at}, keys[at].data(), values[at].data());
    if (at < first) continue;
    const double weight =
        std::exp(std::inner_product(query.begin(), query.end(), keys[at].begin(), 0.0) /
                 std::sqrt(static_cast<double>(size)));
    total += weight;
    for (size_t i = 0; i < size; ++i) {
      expected[i] += weight * values[at][i];
      largest = std::max<double>(largest, std::abs(values[at][i]));
    }
  }
  const native::Rows queries(1, size);
  std::ranges::copy(query, queries[0]);
  attention.scale(queries[0], {std::sqrt(static_cast<float>(size))}, keys.size() - 1);
  attention.plan({{{pages, first, keys.size()}}});
  attention.run(0, queries);
  attention.collect(0, {}, query.data());
  double squares = 0;
  for (size_t i = 0; i < size; ++i) squares += std::pow(query[i] - (expected[i] / total), 2);
  return std::sqrt(squares / static_cast<double>(size)) / largest;
}

TEST(Attention, IntegerSumsNeitherOverflowNorLoseMuchForAnyShapeOfNumbers) {
  EXPECT_TRUE(rc::check([] {
    std::mt19937 dice(any_in(0, 1000));
    const auto size = any_of<size_t>({16, 64, 80, 96, 256});
    const bool is_bytes = size % 32 == 0 && any_in(0, 1) == 1;
    // Equal numbers make the largest sums, and a lone one the largest integer.
    const auto vector = [&](size_t shape, float scale) {
      std::vector<float> numbers(size, shape == 0 ? scale : 0);
      if (shape == 1) numbers[1] = -scale;
      if (shape == 2) {
        for (float& number : numbers) number = scale * std::normal_distribution<float>()(dice);
      }
      return numbers;
    };
    const size_t key_shape = any_in(0, 3);
    const size_t value_shape = any_in(0, 3);
    const auto value_scale = any_of<float>({1e-4F, 1, 1e5F});
    std::vector<std::vector<float>> keys;
    std::vector<std::vector<float>> values;
    for (auto count = any_of<size_t>({1, 2, 63, 512, 513, 700}); count > 0; --count) {
      keys.push_back(vector(key_shape, 3));
      values.push_back(vector(count == 2 ? 3 : value_shape, value_scale));
    }
    const double error = error_of_attention(
        *any_of(native::supported_kernels()), is_bytes ? GGML_TYPE_Q8_0 : GGML_TYPE_I16,
        vector(key_shape, 2), keys, values, any_in(0, 1) * any_in(0, keys.size() - 1));
    RC_ASSERT(error < (is_bytes ? 0.03 : 0.01));
  }));
}

// Trained keys have a few dimensions that are far larger than the rest.
TEST(Attention, AnOutlierInTheKeysDoesNotDrownTheirOtherDimensionsInBytes) {
  constexpr size_t kSize = 128;
  std::mt19937 dice(1);
  const auto vector = [&](float outlier) {
    std::vector<float> numbers(kSize);
    for (float& number : numbers) number = std::normal_distribution<float>()(dice);
    numbers[5] = outlier;
    return numbers;
  };
  std::vector<std::vector<float>> keys;
  std::vector<std::vector<float>> values;
  while (keys.size() < 16) {
    keys.push_back(vector(200));
    values.push_back(vector(0));
  }
  for (const native::Kernels* kernels : native::supported_kernels())
    EXPECT_LT(error_of_attention(*kernels, GGML_TYPE_Q8_0, vector(0), keys, values, 0), 0.01);
}

}  // namespace
}  // namespace reprise::testing
