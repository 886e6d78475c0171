// `bench skills`, `tools`, `compaction` and `stabilize`. `ways_table` prints their reports.
// Failures throw Error.
#pragma once

#include <cstddef>

#include "bench/scenarios/way.h"

namespace reprise::bench {

struct SkillsOptions {
  Launch launch;
  size_t skills = 20;
  size_t skill_tokens = 1000;
  size_t rounds = 3;
};

/// Skills take turns, each with its sources in a new order.
Json run_skills(const SkillsOptions& options);

struct ToolsOptions {
  Launch launch;
  size_t turns = 30;
  /// Asked one by one, to see whether the tool is found and called.
  size_t questions = 100;
};

/// Each turn of a conversation needs one of 500 tools.
Json run_tools(const ToolsOptions& options);

struct CompactionOptions {
  Launch launch;
  size_t turns = 200;
  size_t context = 8000;
};

/// A conversation outgrows its context.
Json run_compaction(const CompactionOptions& options);

struct StabilizeOptions {
  Launch launch;
  size_t policy_tokens = 8000;
  size_t rounds = 5;
};

/// The time stands on top of a policy.
Json run_stabilize(const StabilizeOptions& options);

}  // namespace reprise::bench
