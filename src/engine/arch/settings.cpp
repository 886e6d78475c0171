#include "engine/arch/settings.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace reprise::arch {

Settings::Settings(const GgufFile& file)
    : file_(file), architecture_(file.text("general.architecture").value_or("unnamed")) {
  const std::string prefix = architecture_ + ".";
  for (const std::string& key : file.keys()) {
    if (key.starts_with(prefix)) unread_.insert(key.substr(prefix.size()));
  }
}

std::string Settings::take(const std::string& key) {
  unread_.erase(key);
  return architecture_ + "." + key;
}

std::optional<double> Settings::number(const std::string& key) {
  const std::optional<double> value = file_.number(take(key));
  if (value && !std::isfinite(*value)) reject(key);
  return value;
}

std::optional<std::string> Settings::text(const std::string& key) {
  return file_.text(take(key));
}

size_t Settings::count(const std::string& key, size_t otherwise) {
  return as_count(key, file_.number(take(key)).value_or(otherwise));
}

size_t Settings::as_count(const std::string& key, double value) const {
  if (std::isnan(value) || value < 1 || value > 1 << 24) reject(key);
  return static_cast<size_t>(value);
}

size_t Settings::optional_count(const std::string& key) {
  return number(key).value_or(0) == 0 ? 0 : count(key);
}

float Settings::factor(const std::string& key) {
  const double value = number(key).value_or(0);
  return value == 0 ? 1 : static_cast<float>(value);
}

std::vector<double> Settings::per_layer(const std::string& key, size_t layers) {
  std::vector<double> values = list(key);
  if (values.size() == 1) values.resize(layers, values.front());
  if (!values.empty() && values.size() != layers) reject(key);
  return values;
}

std::vector<uint64_t> Settings::wide_integers(const std::string& key, size_t count) {
  std::vector<uint64_t> values = file_.wide_integers(take(key));
  if (values.size() != count) reject(key);
  return values;
}

void Settings::require_tensor(const std::string& name) const {
  if (!file_.tensor(name)) throw Error("{} lacks the tensor {}", file_.path().string(), name);
}

void Settings::ignore(std::initializer_list<const char*> keys) {
  for (const char* key : keys) unread_.erase(key);
}

void Settings::check_all_read() const {
  for (const std::string& key : unread_) {
    const std::vector<double> values = file_.numbers(architecture_ + "." + key);
    if (std::ranges::any_of(values, [](double value) { return value != 0; })) refuse(key);
  }
}

void Settings::refuse(const std::string& key) const {
  throw Error("{}: its {}.{} needs the llama engine", file_.path().string(), architecture_,
              excerpt(key));
}

void Settings::reject(const std::string& key) const {
  throw InvalidSetting("{} has no usable {}.{}", file_.path().string(), architecture_, key);
}

}  // namespace reprise::arch
