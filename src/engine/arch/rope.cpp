#include "engine/arch/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "base/error.h"

namespace reprise::arch {

Rope::Rope(Settings& settings, Pairing pairing, size_t head_size, size_t context)
    : pairing_(pairing) {
  const GgufFile& file = settings.file();
  const size_t dimensions = settings.count("rope.dimension_count", head_size);
  if (dimensions > head_size || dimensions % 2 != 0) settings.reject("rope.dimension_count");
  frequencies_.resize(dimensions / 2);
  const double base = settings.number("rope.freq_base").value_or(10000);
  const std::string scaling = settings.text("rope.scaling.type").value_or("linear");
  double factor = settings.number("rope.scaling.factor")
                      .value_or(settings.number("rope.scale_linear").value_or(1));
  if (factor <= 0 || scaling == "none") factor = 1;

  // Llama 3's scaling comes as a divisor for each frequency.
  std::vector<float> divisors(frequencies_.size(), 1);
  if (const auto tensor = file.tensor("rope_freqs.weight")) {
    if (tensor->columns != divisors.size()) {
      throw Error("{}: tensor rope_freqs.weight has the wrong shape", file.path().string());
    }
    tensor->read_row(0, divisors.data());
  }
  for (size_t pair = 0; pair < frequencies_.size(); ++pair) {
    const double exponent = static_cast<double>(pair) / static_cast<double>(frequencies_.size());
    frequencies_[pair] = std::pow(base, -exponent) / divisors[pair];
  }

  magnitude_ = settings.number("rope.scaling.attn_factor").value_or(1);
  if (scaling == "yarn") {
    apply_yarn(settings, context, base, factor);
  } else if (scaling == "linear" || scaling == "none") {
    for (double& frequency : frequencies_) frequency /= factor;
    settings.ignore({"rope.scaling.original_context_length", "rope.scaling.yarn_beta_fast",
                     "rope.scaling.yarn_beta_slow"});
  } else {
    throw Error("{} uses the unsupported RoPE scaling '{}'", file.path().string(), scaling);
  }
}

// Pairs that turn often within the trained context stay as they are, those that turn less than
// once are slowed by `factor`, and those between are blended.
void Rope::apply_yarn(Settings& settings, size_t context, double base, double factor) {
  const std::string key = "rope.scaling.";
  const double trained = settings.number(key + "original_context_length").value_or(context);
  const auto pairs = static_cast<double>(frequencies_.size());
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(trained / (2 * std::numbers::pi * turns)) / std::log(base);
  };
  const double first =
      std::max(std::floor(pair_turning(settings.number(key + "yarn_beta_fast").value_or(32))), 0.0);
  const double last =
      std::min(std::ceil(pair_turning(settings.number(key + "yarn_beta_slow").value_or(1))),
               (2 * pairs) - 1);
  for (size_t pair = 0; pair < frequencies_.size(); ++pair) {
    const double slowed =
        std::clamp((static_cast<double>(pair) - first) / std::max(last - first, 1e-3), 0.0, 1.0);
    frequencies_[pair] *= (1 - slowed) + (slowed / factor);
  }
  yarn_gain_ = 0.1 * std::log(std::max(factor, 1.0));
  magnitude_ *= 1 + yarn_gain_;
}

void Rope::angles(size_t position, float* out) const {
  const size_t pairs = frequencies_.size();
  for (size_t pair = 0; pair < pairs; ++pair) {
    const double angle = static_cast<double>(position) * frequencies_[pair];
    out[pair] = static_cast<float>(std::cos(angle) * magnitude_);
    out[pairs + pair] = static_cast<float>(std::sin(angle) * magnitude_);
  }
}

std::vector<float> Rope::shift(double positions) const {
  const size_t pairs = frequencies_.size();
  std::vector<float> angles(2 * pairs);
  for (size_t pair = 0; pair < pairs; ++pair) {
    angles[pair] = static_cast<float>(std::cos(positions * frequencies_[pair]));
    angles[pairs + pair] = static_cast<float>(std::sin(positions * frequencies_[pair]));
  }
  return angles;
}

void Rope::rotate(const float* angles, float* head) const {
  const size_t pairs = frequencies_.size();
  const auto turn = [&](size_t pair, float& x, float& y) {
    const float cosine = angles[pair];
    const float sine = angles[pairs + pair];
    const float turned = (x * cosine) - (y * sine);
    y = (x * sine) + (y * cosine);
    x = turned;
  };
  if (pairing_ == Pairing::kHalves) {
    for (size_t pair = 0; pair < pairs; ++pair) turn(pair, head[pair], head[pairs + pair]);
  } else {
    for (size_t pair = 0; pair < pairs; ++pair) turn(pair, head[2 * pair], head[(2 * pair) + 1]);
  }
}

}  // namespace reprise::arch
