#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise {

/// Passes a reply's bytes on in whole characters, and ends it before a stop string. The result is
/// the same however the bytes are cut.
class StopFilter {
 public:
  /// No stop string is empty.
  explicit StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// Returns the text that is now certain. Not to be called once stopped.
  std::string feed(std::string_view bytes);
  bool stopped() const { return !stop_.empty(); }
  /// The one at which it has stopped.
  const std::string& stop() const { return stop_; }

  /// At the reply's end, returns what was held back.
  std::string flush() { return std::exchange(held_, {}); }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  std::string stop_;
};

}  // namespace reprise
