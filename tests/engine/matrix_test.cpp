#include "engine/native/matrix.h"

#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/native/rows.h"
#include "engine/native/weight_image.h"
#include "support/any_weights.h"
#include "support/driver.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

class QuantisedMatrix : public ::testing::TestWithParam<ggml_type> {};

INSTANTIATE_TEST_SUITE_P(Types, QuantisedMatrix,
                         ::testing::Values(GGML_TYPE_Q3_K, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1,
                                           GGML_TYPE_Q4_K, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1,
                                           GGML_TYPE_Q5_K, GGML_TYPE_Q6_K, GGML_TYPE_Q8_0,
                                           GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ3_S, GGML_TYPE_IQ4_NL,
                                           GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4),
                         [](const auto& test) { return ggml_type_name(test.param); });

TEST_P(QuantisedMatrix, TakesNearlyTheMemoryOfItsFile) {
  const native::Packing packing = native::packing_of(GetParam());
  EXPECT_EQ(packing.group_columns(), static_cast<size_t>(ggml_blck_size(GetParam())));
  EXPECT_LE(packing.group_bytes() * 100, ggml_type_size(GetParam()) * 109);
}

TEST_P(QuantisedMatrix, AProductIsThatOfTheDecodedWeightsWithTheSameBitsInAnyBatch) {
  const TemporaryFolder folder;
  const ggml_type type = GetParam();
  EXPECT_TRUE(rc::check([&] {
    std::mt19937 random(any_in(0, 1'000'000));
    const size_t rows = any_in(1, 40);
    const size_t blocks = any_in(1, 2);
    const size_t columns = blocks * static_cast<size_t>(ggml_blck_size(type));
    const size_t tokens = any_of<size_t>({2, 7, 13, 70});
    const std::vector<std::byte> weights = any_weights(type, rows * blocks, random);
    RawFile(folder.path() / "weights", RawFile::Mode::kWrite).write(weights);
    const StableFile file(folder.path() / "weights");
    const TensorView tensor{type, rows, columns, &file};

    for (const native::Kernels* kernels : native::supported_kernels()) {
      native::ThreadPool pool(1);
      native::WeightImage image(*kernels);
      image.add_matrix(tensor);
      std::vector<std::byte> packed(image.bytes());
      image.fill(0, packed);
      image.bind(packed.data());
      const native::Matrix& matrix = image.matrices().front();
      RC_ASSERT(matrix.type == type);

      // Whole numbers up to 127 lose nothing when they are quantised.
      const native::Rows input(tokens, columns);
      const native::QuantizedRows quantized(tokens, columns, *kernels);
      for (size_t t = 0; t < tokens; ++t) {
        for (size_t c = 0; c < columns; ++c)
          input[t][c] = t == 1 || c % 32 == 5 ? 127 : static_cast<float>(random() % 255) - 127;
        quantized.write(t, input[t], columns);
      }
      const native::Rows together(tokens, rows);
      const native::Rows alone(1, rows);
      const std::array<native::Product, 2> products = {
          {{matrix, tokens, input.from(0), quantized.from(0, columns), together.from(0)},
           {matrix, 1, input.from(0), quantized.from(0, columns), alone.from(0)}}};
      multiply(products, *kernels, pool);
      RC_ASSERT(same_bits({together[0], rows}, {alone[0], rows}));

      std::vector<float> row(columns);
      for (size_t r = 0; r < rows; ++r) {
        tensor.read_row(r, row.data());
        double size = 0;
        for (const float weight : row) size += 127.0 * std::abs(weight);
        for (const size_t t : {size_t{0}, size_t{1}, tokens - 1}) {
          const double expected = std::inner_product(row.begin(), row.end(), input[t], 0.0);
          RC_ASSERT(std::abs(together[t][r] - expected) <= 1e-5 * size);
        }
      }
    }
  }));
}

}  // namespace
}  // namespace reprise::testing
