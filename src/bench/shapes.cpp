#include "bench/shapes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "bench/shape_builder.h"

namespace reprise::bench {
namespace {

constexpr std::array<Shape, 10> kShapes = {{
    {"qwen3-0.6b", "qwen3", 28, 1024, 3072, 16, 8, 128, 151'936},
    {"qwen3-8b", "qwen3", 36, 4096, 12288, 32, 8, 128, 151'936},
    {"qwen35-9b", "qwen35", 32, 4096, 12288, 16, 4, 256, 248'320, 32},
    {"qwen35-27b", "qwen35", 64, 5120, 17408, 24, 4, 256, 248'320, 48},
    {"qwen35-35b-a3b", "qwen35moe", 40, 2048, 512, 16, 2, 256, 248'320, 32, 256, 8, 512},
    {"gemma4-26b-a4b", "gemma4", 30, 2816, 2112, 16, 8, 256, 262'144, 0, 128, 8, 704},
    {"gpt-oss-20b", "gpt-oss", 24, 2880, 2880, 64, 8, 64, 201'088, 0, 32, 4, 2880},
    {"nemotron3-30b-a3b", "nemotron_h_moe", 52, 2688, 3712, 32, 2, 128, 131'072, 64, 128, 6, 1856},
    {"glm47-flash", "deepseek2", 47, 2048, 10240, 20, 1, 576, 154'880, 0, 64, 4, 1536},
    {"qwen38-flash-next", "qwen4exp", 48, 2560, 640, 24, 2, 256, 248'320, 48, 512, 10, 640},
}};

constexpr std::array kShapeTypes = {
    GGML_TYPE_BF16,   GGML_TYPE_F16,   GGML_TYPE_Q8_0,    GGML_TYPE_Q6_K, GGML_TYPE_Q5_K,
    GGML_TYPE_Q5_0,   GGML_TYPE_Q4_K,  GGML_TYPE_Q4_0,    GGML_TYPE_Q3_K, GGML_TYPE_IQ4_XS,
    GGML_TYPE_IQ4_NL, GGML_TYPE_IQ3_S, GGML_TYPE_IQ3_XXS, GGML_TYPE_MXFP4};

const Shape* find_shape(std::string_view model) {
  const std::string name = lowercase(model.substr(0, model.find(':')));
  const auto* found = std::ranges::find(kShapes, name, &Shape::name);
  return found == kShapes.end() ? nullptr : found;
}

ggml_type type_of_shape(std::string_view model) {
  const size_t colon = model.find(':');
  if (colon == std::string_view::npos) return GGML_TYPE_Q4_K;
  const std::string_view given = model.substr(colon + 1);
  std::vector<std::string> names;
  for (const ggml_type type : kShapeTypes) {
    if (names.emplace_back(lowercase(ggml_type_name(type))) == lowercase(given)) return type;
  }
  throw Error("a shape has no type '{}'; give one of {}", given, fmt::join(names, ", "));
}

}  // namespace

std::string shape_names() {
  std::array<std::string_view, kShapes.size()> names;
  std::ranges::transform(kShapes, names.begin(), &Shape::name);
  return fmt::format("{}", fmt::join(names, ", "));
}

bool is_shape(std::string_view model) {
  return find_shape(model) != nullptr;
}

void write_shape(std::string_view model, size_t layers, const std::filesystem::path& path) {
  if (!is_shape(model)) throw Error("there is no shape '{}'; give one of {}", model, shape_names());
  Shape shape = *find_shape(model);
  if (layers > shape.layers) throw Error("{} has only {} layers", shape.name, shape.layers);
  if (layers > 0 && layers < shape.layers) {
    // The output matrix keeps its share of the work.
    shape.vocabulary = shape.vocabulary * layers / shape.layers / 256 * 256;
    shape.layers = layers;
  }
  write_random_model(shape, type_of_shape(model), path, fmt::format("Writing {}", model));
}

}  // namespace reprise::bench
