#include "prompt/stop_filter.h"

#include <algorithm>

#include "base/text.h"

namespace reprise {

std::string StopFilter::feed(std::string_view bytes) {
  for (const char byte : bytes) {
    held_ += byte;
    size_t longest = 0;
    for (const std::string& stop : stops_) {
      if (held_.ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) {
      stop_ = held_.substr(held_.size() - longest);
      held_.resize(held_.size() - longest);
      return flush();
    }
  }

  const auto may_become_stop = [&](std::string_view tail) {
    return std::ranges::any_of(stops_,
                               [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  const std::string_view held = held_;
  const size_t whole = whole_characters(held);
  size_t certain = 0;
  while (certain < whole && !may_become_stop(held.substr(certain))) ++certain;
  std::string text = held_.substr(0, certain);
  held_.erase(0, certain);
  return text;
}

}  // namespace reprise
