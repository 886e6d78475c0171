#include "model/progress_bar.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/size.h"
#include "model/hub_settings.h"

namespace reprise {

ProgressBar::ProgressBar(std::string label, size_t total)
    : label_(std::move(label)),
      total_(std::max<size_t>(total, 1)),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      hidden_(hub_flag("HF_HUB_DISABLE_PROGRESS_BARS")) {}

ProgressBar::~ProgressBar() {
  if (drawn_ && on_terminal_) std::fputc('\n', stderr);
}

void ProgressBar::show(size_t done) {
  constexpr size_t kWidth = 20;
  done = std::min(done, total_);
  const bool due = milliseconds_since(last_drawn_) > (on_terminal_ ? 100 : 5000);
  if (hidden_ || (!due && done < total_)) return;
  const std::string line =
      fmt::format("{} [{:<{}}] {:3}% of {}", label_, std::string(done * kWidth / total_, '#'),
                  kWidth, done * 100 / total_, format_size(total_));
  std::fprintf(stderr, on_terminal_ ? "\r%s" : "%s\n", line.c_str());
  drawn_ = true;
  last_drawn_ = Clock::now();
}

}  // namespace reprise
