#pragma once

#include <cstddef>

namespace reprise {

/// How long a unit of some work has lately taken.
class Pace {
 public:
  void add(size_t units, double ms) {
    constexpr double kFading = 0.95;
    units_ = (kFading * units_) + static_cast<double>(units);
    ms_ = (kFading * ms_) + ms;
  }

  /// 0 until there has been any.
  double ms() const { return units_ > 0 ? ms_ / units_ : 0; }

 private:
  double units_ = 0;
  double ms_ = 0;
};

}  // namespace reprise
