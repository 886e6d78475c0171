#include "base/size.h"

#include <array>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"

namespace reprise {

size_t parse_size(std::string_view text) {
  const std::string lower = lowercase(trim(text));
  const std::string number = lower.substr(0, lower.find_first_not_of("0123456789."));
  const std::string_view unit = trim(std::string_view(lower).substr(number.size()));

  double scale = unit.empty() || unit == "b" ? 1 : 0;
  for (int power = 1; const std::string prefix : {"k", "m", "g", "t"}) {
    if (unit == prefix || unit == prefix + "ib") scale = std::pow(1024, power);
    if (unit == prefix + "b") scale = std::pow(1000, power);
    ++power;
  }
  char* end = nullptr;
  const double bytes = std::strtod(number.c_str(), &end) * scale;
  if (number.empty() || *end != '\0' || scale == 0 || bytes > 0x1p60) {
    throw Error("'{}' is not a size; write one like 512MiB or 20GB", text);
  }
  return static_cast<size_t>(bytes);
}

std::string format_size(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

}  // namespace reprise
