#include "engine/cuda/products.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "engine/cuda/packing.h"
#include "engine/cuda/weights.h"
#include "support/any_weights.h"
#include "support/driver.h"
#include "support/gpu.h"

namespace reprise::testing {
namespace {

// A matrix on the device, and the numbers that ggml reads from the same bytes.
class GpuMatrix {
 public:
  GpuMatrix(ggml_type type, size_t rows, size_t columns, const std::vector<std::byte>& bytes)
      : rows_(rows),
        columns_(columns),
        stride_(cuda::round_up(rows, cuda::kPanelRows)),
        decoded_(rows * columns) {
    const TemporaryFolder folder;
    RawFile(folder.path() / "weights", RawFile::Mode::kWrite).write(bytes);
    const StableFile file(folder.path() / "weights");
    const TensorView tensor{type, rows, columns, &file};
    for (size_t row = 0; row < rows; ++row) tensor.read_row(row, &decoded_[row * columns]);
    id_ = weights_.add_matrix(tensor, layers::MatrixKind::kDense);
    weights_.allocate(arena_);
    weights_.fill(1);
  }

  // With few `processors`, many tokens go to the tiled kernels.
  std::vector<float> times(std::span<const float> input, int processors) {
    const size_t tokens = input.size() / columns_;
    cuda::Device& device = cuda::Device::get();
    cuda::Arena arena(&device);
    cuda::Recorder recorder(arena, device.info(), 1024);
    cuda::DeviceInfo info = device.info();
    info.processors = processors;
    cuda::Products products(arena, recorder, info, tokens, tokens * weights_.most_columns());
    const cuda::Rows from{arena.take<float>(input.size()), static_cast<int64_t>(columns_)};
    const cuda::Rows to{arena.take<float>(tokens * stride_), static_cast<int64_t>(stride_)};
    device.copy({from.first, input.data(), input.size_bytes()});
    recorder.set_rows(tokens);
    products.multiply({.products = {cuda::Product{weights_[id_], to}},
                       .input = products.prepare(from, columns_)});
    recorder.submit(false);
    std::vector<float> output(tokens * rows_);
    for (size_t t = 0; t < tokens; ++t)
      device.copy({&output[t * rows_], to[static_cast<int>(t)], rows_ * sizeof(float)});
    device.wait();
    return output;
  }

  // The largest error, as a share of what the terms' sizes add up to.
  double error_of(std::span<const float> input, std::span<const float> output) const {
    double largest = 0;
    for (size_t at = 0; at < output.size(); ++at) {
      double sum = 0;
      double size = 1e-30;
      for (size_t column = 0; column < columns_; ++column) {
        const double term = double{input[(at / rows_ * columns_) + column]} *
                            decoded_[(at % rows_ * columns_) + column];
        sum += term;
        size += std::abs(term);
      }
      const double error = std::abs(output[at] - sum) / size;
      largest = std::isnan(error) ? INFINITY : std::max(largest, error);
    }
    return largest;
  }

 private:
  size_t rows_, columns_, stride_;
  std::vector<float> decoded_;
  cuda::Arena arena_{(load_gpu_driver(), &cuda::Device::get())};
  cuda::Weights weights_;
  layers::MatrixId id_;
};

std::vector<float> normal_numbers(size_t count, float deviation, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, deviation)(random);
  return values;
}

std::vector<std::byte> encoded(ggml_type type, const std::vector<float>& values) {
  std::vector<std::byte> bytes(ggml_row_size(type, std::ssize(values)));
  ggml_quantize_chunk(type, values.data(), bytes.data(), 0, 1, std::ssize(values), nullptr);
  return bytes;
}

class GpuProduct : public ::testing::TestWithParam<ggml_type> {};

INSTANTIATE_TEST_SUITE_P(Types, GpuProduct,
                         ::testing::Values(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16,
                                           GGML_TYPE_Q3_K, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1,
                                           GGML_TYPE_Q4_K, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1,
                                           GGML_TYPE_Q5_K, GGML_TYPE_Q6_K, GGML_TYPE_Q8_0,
                                           GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ3_S, GGML_TYPE_IQ4_NL,
                                           GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4, GGML_TYPE_Q2_K),
                         [](const auto& test) { return ggml_type_name(test.param); });

TEST_P(GpuProduct, IsThatOfTheDecodedWeightsWithTheSameBitsInEveryKernel) {
  std::mt19937 random(1);
  // It has four segments. Where the type allows, they are unequal and the last chunk is not full.
  const size_t columns = 2048 + std::max<size_t>(ggml_blck_size(GetParam()), 16);
  constexpr size_t kRows = 21;
  constexpr size_t kTokens = 67;
  // Weights this small would be subnormal as F16, and Gemma's activations pass its largest number.
  GpuMatrix matrix(GetParam(), kRows, columns,
                   encoded(GetParam(), normal_numbers(kRows * columns, 2e-4F, random)));
  std::vector<float> input = normal_numbers(kTokens * columns, 1, random);
  input[columns + 5] = 3e6F;
  for (float& value : std::span(input).subspan(2 * columns, columns)) value *= 1e-9F;
  std::fill_n(&input[3 * columns], columns, 0);

  const std::vector<float> all = matrix.times(input, 1);
  // Q2_K is converted. Otherwise only the outlier's own weight, near zero, is that far off.
  EXPECT_LT(matrix.error_of(input, all), GetParam() == GGML_TYPE_Q2_K ? 0.1 : 0.01);
  const std::span ordinary = std::span(input).subspan(2 * columns);
  EXPECT_LT(matrix.error_of(ordinary, std::span(all).subspan(2 * kRows)),
            GetParam() == GGML_TYPE_Q2_K ? 1e-3 : 1e-4);
  for (const auto [tokens, processors] : {std::pair(1, 1), {9, 1}, {30, 1}, {35, 100}, {40, 1}}) {
    EXPECT_TRUE(same_bits(matrix.times(std::span(input).last(tokens * columns), processors),
                          std::span(all).last(tokens * kRows)))
        << tokens;
  }
}

TEST_P(GpuProduct, HasTheSameBitsInTilesOfEveryWidth) {
  std::mt19937 random(3);
  constexpr size_t kRows = 20;
  constexpr size_t kColumns = 256;
  GpuMatrix matrix(GetParam(), kRows, kColumns,
                   encoded(GetParam(), normal_numbers(kRows * kColumns, 1, random)));
  const std::vector<float> input = normal_numbers(500 * kColumns, 1, random);
  const std::vector<float> all = matrix.times(input, 1000);
  for (const size_t tokens : {120, 150, 500}) {
    EXPECT_TRUE(same_bits(matrix.times(std::span(input).last(tokens * kColumns), 1),
                          std::span(all).last(tokens * kRows)))
        << tokens;
  }
}

TEST_P(GpuProduct, TakesAnyBytesAsWeights) {
  const ggml_type type = GetParam();
  std::mt19937 random(2);
  for (int trial = 0; trial < 6; ++trial) {
    const size_t rows = 1 + (random() % 40);
    const size_t columns = std::max<size_t>(ggml_blck_size(type), 16) * (1 + (random() % 2));
    const bool has_coding = quants::coding_of(type).bits > 0;
    GpuMatrix matrix(type, rows, columns,
                     has_coding ? any_weights(type, rows * columns / ggml_blck_size(type), random)
                                : encoded(type, normal_numbers(rows * columns, 1000, random)));
    const std::vector<float> input = normal_numbers(3 * columns, 1, random);
    EXPECT_LT(matrix.error_of(input, matrix.times(input, 1)), 2e-3) << trial;
  }
}

TEST(GpuWeights, TakeNearlyTheMemoryOfTheirFile) {
  for (const ggml_type type :
       {GGML_TYPE_BF16, GGML_TYPE_Q3_K, GGML_TYPE_Q4_0, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K,
        GGML_TYPE_Q6_K, GGML_TYPE_Q8_0, GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4}) {
    const TensorView tensor{type, 4096, 4096};
    EXPECT_LE(cuda::plan_matrix(tensor).bytes() * 100, tensor.bytes() * 104)
        << ggml_type_name(type);
  }
}

}  // namespace
}  // namespace reprise::testing
