// Made-up reports on towns, and questions that only those can answer.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::bench {

struct TownQuestion {
  std::string text;
  /// The start of the reply, so that its first token is the answer.
  std::string lead;
  /// A right reply has them all. Each is from another report.
  std::vector<std::string_view> answers;
};

struct Towns {
  std::vector<std::string> reports;
  std::vector<TownQuestion> questions;
};

/// Six reports, each as long as `fits` allows, and the same for the same seed. A third of the
/// questions need two.
Towns make_towns(size_t seed, size_t questions,
                 const std::function<bool(const std::string&)>& fits);

}  // namespace reprise::bench
