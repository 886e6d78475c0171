// Slices that bring embeddings, as an image does.
#include <gtest/gtest.h>

#include <random>

#include "support/driver.h"
#include "support/gpu.h"
#include "support/reference.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

constexpr size_t kBefore = 50;
constexpr size_t kRows = 4;
constexpr size_t kColumns = 7;
constexpr size_t kAfter = 20;

Image any_image(size_t hidden_size) {
  Image image{kBefore, kRows * kColumns, std::vector<float>(kRows * kColumns * hidden_size)};
  std::mt19937 dice(1);
  for (float& value : image.embeddings) value = std::uniform_real_distribution<float>(-1, 1)(dice);
  return image;
}

// As Qwen does it: the text goes on after the image's longer side.
std::vector<Coordinates> coordinates_around_a_grid() {
  std::vector<Coordinates> coordinates;
  const auto add_text = [&](size_t first, size_t count) {
    for (size_t at = first; at < first + count; ++at) coordinates.push_back({at, at, at});
  };
  add_text(0, kBefore);
  for (size_t at = 0; at < kRows * kColumns; ++at)
    coordinates.push_back({kBefore, kBefore + (at / kColumns), kBefore + (at % kColumns)});
  add_text(kBefore + kColumns, kAfter);
  return coordinates;
}

class AnImage : public ::testing::TestWithParam<OwnEngine> {};

INSTANTIATE_TEST_SUITE_P(Engine, AnImage, ::testing::ValuesIn(kOwnEngines),
                         ::testing::PrintToStringParamName());

// Beside libllama's logits for `expected`.
float error_of(const char* architecture, const Image& image, const Image& expected) {
  const TinyFile model({.architecture = architecture, .type = GGML_TYPE_F32, .window = 60});
  Tokens tokens = random_tokens(kBefore + image.tokens + kAfter, 1);
  // libllama looks up an image's per-layer embeddings under this token.
  std::fill_n(&tokens[kBefore], image.tokens, 0);
  const auto engine = AnImage::GetParam().open(GgufFile(model.path()));
  Driver driver(*engine, tokens);
  const EmbeddedTokens embedded{kBefore, image.tokens, image.embeddings, image.is_causal};
  for (const size_t count : {kBefore, image.tokens, kAfter}) {
    Slice slice = driver.take(count);
    if (!image.coordinates.empty())
      slice.coordinates = std::span(image.coordinates).subspan(slice.position, count);
    if (slice.position == kBefore) slice.embedded = {&embedded, 1};
    engine->step({&slice, 1});
  }
  return largest_difference(driver.logits(), libllama_logits(model.path(), tokens, expected));
}

TEST_P(AnImage, HasPositionsOnThreeAxesInQwen) {
  const Image in_a_row = any_image(TinyModel().hidden_size);
  Image grid = in_a_row;
  grid.coordinates = coordinates_around_a_grid();
  EXPECT_LT(error_of("qwen35", grid, grid), 0.02F);
  EXPECT_GT(error_of("qwen35", in_a_row, grid), 0.1F);
}

TEST_P(AnImage, AttendsToAllOfItselfInGemma) {
  const Image causal = any_image(TinyModel().hidden_size);
  Image whole = causal;
  whole.is_causal = false;
  for (const char* architecture : {"gemma3", "gemma4"}) {
    EXPECT_LT(error_of(architecture, whole, whole), 0.02F) << architecture;
    EXPECT_GT(error_of(architecture, causal, whole), 0.1F) << architecture;
  }
}

TEST_P(AnImage, GetsPerLayerEmbeddingsInGemmasESizes) {
  const Image image = any_image(TinyModel().hidden_size);
  EXPECT_LT(error_of("gemma4e", image, image), 0.02F);
}

}  // namespace
}  // namespace reprise::testing
