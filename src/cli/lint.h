#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace reprise {

struct LintOptions {
  std::vector<std::string> paths;
  /// Each is FILE:LINE, or some of a finding's text.
  std::vector<std::string> accepted;
};

/// Its `open` counts the findings that are not accepted. Throws Error.
Json run_lint(const LintOptions& options);

std::string lint_table(const Json& report);

}  // namespace reprise
