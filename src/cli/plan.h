// `plan`: how many conversations fit in a given memory.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <optional>
#include <string>

#include "base/json.h"

namespace reprise {

struct PlanOptions {
  std::string model;
  /// This machine's, if it is not set.
  std::optional<size_t> memory;
  /// The model's, if it is not set.
  std::optional<size_t> context;
  /// What a server without a GPU would take, if it is not set.
  std::optional<ggml_type> kv_type;
  /// If it is `cuda`, then `memory` is the GPU's, and without that there must be a GPU.
  std::string engine = "auto";
  bool cpu_moe = false;
};

/// Reads no weights. Throws Error.
Json run_plan(const PlanOptions& options);

std::string plan_table(const Json& report);

}  // namespace reprise
