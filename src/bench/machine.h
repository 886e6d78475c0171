#pragma once

#include <cstddef>

namespace reprise::bench {

/// What so many threads can do at most, each second.
struct MachineLimits {
  /// Measures them, which takes about a second and a gigabyte.
  static MachineLimits measure(size_t threads);

  /// In F32, with the widest vectors.
  double multiply_adds = 0;
  /// The same for 8-bit integers.
  double integer_multiply_adds = 0;
  /// From main memory.
  double bytes = 0;
};

}  // namespace reprise::bench
