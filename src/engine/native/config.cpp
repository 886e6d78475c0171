#include "engine/native/config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace reprise::native {
namespace {

// What an architecture's name implies. Biases and per-head norms are known by their tensors.
struct Family {
  std::string_view name;
  bool rotates_halves = false;
  size_t unrotated_every = 0;
};

constexpr std::array kFamilies = {
    Family{.name = "llama"},
    Family{.name = "qwen2", .rotates_halves = true},
    Family{.name = "qwen3", .rotates_halves = true},
    Family{.name = "smollm3", .unrotated_every = 4},
};

}  // namespace

Config Config::read(const GgufFile& file, ggml_type kv_type) {
  const std::string path = file.path();
  const std::string name = file.text("general.architecture").value_or("unnamed");
  const auto* family = std::ranges::find(kFamilies, name, &Family::name);
  if (family == kFamilies.end())
    throw Error("the architecture {} needs the llama engine", excerpt(name));
  if (file.number(name + ".expert_count").value_or(0) > 0)
    throw Error("a mixture of experts needs the llama engine");
  const auto count = [&](const std::string& key, size_t otherwise = 0) {
    const double value = file.number(name + "." + key).value_or(otherwise);
    if (std::isnan(value) || value < 1 || value > 1 << 24)
      throw Error("{} has no usable {}.{}", path, name, key);
    return static_cast<size_t>(value);
  };

  Config config;
  config.architecture = name;
  config.layers = count("block_count");
  config.width = count("embedding_length");
  config.inner_width = count("feed_forward_length");
  config.heads = count("attention.head_count");
  config.kv_heads = count("attention.head_count_kv", config.heads);
  config.head_size = count("attention.key_length", config.width / config.heads);
  config.context = count("context_length");
  config.kv_type = kv_type;
  config.norm_epsilon =
      static_cast<float>(file.number(name + ".attention.layer_norm_rms_epsilon").value_or(1e-5));
  config.rotates_halves = family->rotates_halves;
  config.unrotated_every = family->unrotated_every;

  if (config.heads % config.kv_heads != 0 || config.head_size % kMaxLanes != 0 ||
      config.width % kMaxLanes != 0 || config.inner_width % kMaxLanes != 0 ||
      config.head_size > kMaxHeadSize ||
      count("attention.value_length", config.head_size) != config.head_size ||
      count("rope.dimension_count", config.head_size) != config.head_size) {
    throw Error(
        "{} has an unsupported shape: widths must be multiples of {}, and keys, values and "
        "RoPE of one size, up to {}",
        path, kMaxLanes, kMaxHeadSize);
  }
  if (kv_type == GGML_TYPE_Q8_0 && config.head_size % kBlockColumns != 0) {
    throw Error("--kv-type {} needs a head size that is a multiple of {}, and {} has {}",
                ggml_type_name(kv_type), kBlockColumns, path, config.head_size);
  }
  return config;
}

}  // namespace reprise::native
