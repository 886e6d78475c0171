#pragma once

#include <cstddef>
#include <string>

#include "base/clock.h"

namespace reprise {

/// Shows on standard error how many bytes of a long job are done: as one line that is redrawn on a
/// terminal, and as a line every few seconds elsewhere.
class ProgressBar {
 public:
  ProgressBar(std::string label, size_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(size_t done);

 private:
  std::string label_;
  size_t total_;
  bool on_terminal_;
  bool hidden_;
  bool drawn_ = false;
  Clock::time_point last_drawn_ = Clock::now();
};

}  // namespace reprise
