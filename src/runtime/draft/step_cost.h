#pragma once

#include <algorithm>
#include <cstddef>

namespace reprise::draft {

/// What the rows of a decoding step cost, as lately measured. A step of few rows waits for memory,
/// so a further one adds from a hundredth on a GPU to a third on a CPU with experts.
///
/// A step's time also moves with its depth and with the machine's load. Two steps in a row share
/// those, so only such pairs are compared.
class StepCost {
 public:
  /// What a further row adds, in steps of one row.
  double of_row() const { return std::clamp(added_time_ / std::max(added_rows_, 1.0), 0.02, 0.6); }
  double of_step(size_t rows) const { return 1 + (of_row() * static_cast<double>(rows - 1)); }
  /// The time of a step of one row, or 0 if none has been timed.
  double unit_ms() const { return unit_ms_; }

  /// A step had a row for each of its `replies`, and the rest were drafts.
  void add(size_t replies, size_t rows, double ms) {
    constexpr double kFading = 0.97;
    if (replies == last_replies_ && rows != last_rows_ && ms + last_ms_ > 0) {
      // This solves ms / last_ms = of_step(rows) / of_step(last_rows). Dividing by the pair's time
      // bounds what one stalled step can do.
      const double scale = (rows > last_rows_ ? 2 : -2) / (ms + last_ms_);
      const double added =
          (last_ms_ * static_cast<double>(rows - 1)) - (ms * static_cast<double>(last_rows_ - 1));
      added_time_ = (kFading * added_time_) + (scale * (ms - last_ms_));
      added_rows_ = (kFading * added_rows_) + (scale * added);
    }
    const double unit_ms = ms / of_step(rows);
    unit_ms_ = replies == last_replies_ ? (3 * unit_ms_ + unit_ms) / 4 : unit_ms;
    last_replies_ = replies;
    last_rows_ = rows;
    last_ms_ = ms;
  }

 private:
  double added_time_ = 0.8;
  double added_rows_ = 4;
  double unit_ms_ = 0;
  size_t last_replies_ = 0;
  size_t last_rows_ = 0;
  double last_ms_ = 0;
};

}  // namespace reprise::draft
