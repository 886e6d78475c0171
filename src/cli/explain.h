#pragma once

#include <string>

namespace reprise {

struct ExplainOptions {
  std::string log;
  std::string prices;
  /// Stands for each request's own.
  std::string model;
  /// If set, usage is what its rules give.
  std::string provider;
  double least_hit_ratio = 0;
  bool json = false;
};

/// Prints the report as it reads the log. Throws Error if the log has no request, or its hit ratio
/// is too low.
void explain(const ExplainOptions& options);

}  // namespace reprise
