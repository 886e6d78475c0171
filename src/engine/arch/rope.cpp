#include "engine/arch/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "base/error.h"

namespace reprise::arch {

Rope::Rope(Settings& settings, Pairing pairing, size_t head_size, const std::string& suffix)
    : base_(settings.number("rope.freq_base" + suffix).value_or(10000)), pairing_(pairing) {
  const std::string key = "rope.dimension_count" + suffix;
  const size_t dimensions = settings.count(key, head_size);
  if (dimensions > head_size || dimensions % 2 != 0) settings.reject(key);
  const size_t pairs = dimensions / 2;
  for (size_t pair = 0; pair < pairs; ++pair)
    frequencies_.push_back(
        std::pow(base_, -static_cast<double>(pair) / static_cast<double>(pairs)));
  axes_.resize(pairs);
}

Rope Rope::local(Settings& settings, size_t head_size) {
  return {settings, Pairing::kHalves, head_size, "_swa"};
}

Rope::Rope(Settings& settings, Pairing pairing, size_t head_size, size_t context)
    : Rope(settings, pairing, head_size, "") {
  const GgufFile& file = settings.file();
  const std::string scaling = settings.text("rope.scaling.type").value_or("linear");
  double factor = settings.number("rope.scaling.factor")
                      .value_or(settings.number("rope.scale_linear").value_or(1));
  if (factor <= 0 || scaling == "none") factor = 1;

  // Llama 3's scaling comes as a divisor for each frequency, and so do Gemma 4's unturned pairs.
  if (const auto tensor = file.tensor("rope_freqs.weight")) {
    std::vector<float> divisors(frequencies_.size());
    if (tensor->columns != divisors.size()) {
      throw Error("{}: tensor rope_freqs.weight has the wrong shape", file.path().string());
    }
    tensor->read_row(0, divisors.data());
    for (size_t pair = 0; pair < divisors.size(); ++pair) frequencies_[pair] /= divisors[pair];
  }

  magnitude_ = settings.number("rope.scaling.attn_factor").value_or(1);
  if (scaling == "yarn") {
    apply_yarn(settings, context, factor);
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
void Rope::apply_yarn(Settings& settings, size_t context, double factor) {
  const std::string key = "rope.scaling.";
  const double trained = settings.number(key + "original_context_length").value_or(context);
  const auto pairs = static_cast<double>(frequencies_.size());
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(trained / (2 * std::numbers::pi * turns)) / std::log(base_);
  };
  double first = pair_turning(settings.number(key + "yarn_beta_fast").value_or(32));
  double last = pair_turning(settings.number(key + "yarn_beta_slow").value_or(1));
  // gpt-oss was trained without this rounding, and its first files do not say so.
  if (settings.number(key + "yarn_truncate").value_or(settings.architecture() != "gpt-oss") != 0) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, (2 * pairs) - 1);
  for (size_t pair = 0; pair < frequencies_.size(); ++pair) {
    const double slowed =
        std::clamp((static_cast<double>(pair) - first) / std::max(last - first, 1e-3), 0.0, 1.0);
    frequencies_[pair] *= (1 - slowed) + (slowed / factor);
  }
  yarn_gain_ = 0.1 * std::log(std::max(factor, 1.0));
  magnitude_ *= 1 + yarn_gain_;
}

void Rope::interleave_axes(Settings& settings) {
  const std::vector<double> sections = settings.list("rope.dimension_sections");
  if (sections.size() > 3 && sections[3] != 0) settings.refuse("rope.dimension_sections");
  for (size_t pair = 0; pair < axes_.size(); ++pair) {
    const size_t axis = pair % 3;
    if (axis < sections.size() && static_cast<double>(pair) < 3 * sections[axis])
      axes_[pair] = static_cast<uint8_t>(axis);
  }
}

void Rope::angles(const Coordinates& position, float* out) const {
  const size_t pairs = frequencies_.size();
  for (size_t pair = 0; pair < pairs; ++pair) {
    const double angle = static_cast<double>(position[axes_[pair]]) * frequencies_[pair];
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
