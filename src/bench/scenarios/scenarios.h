// `bench skills`, `tools`, `compaction` and `stabilize`, whose reports `ways_table` prints, and
// `bench blend` and `drafts`. Failures throw Error.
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

struct BlendOptions {
  Launch launch;
  size_t rounds = 2;
  size_t source_tokens = 500;
  /// In each round.
  size_t questions = 30;
  /// To recompute, in percent.
  std::vector<size_t> shares{0, 5, 10, 20, 50, 100};
  /// Each source is first computed in a request of its own, and not after the others.
  bool alone = false;
  /// A file, or empty.
  std::string plot;
};

/// Six sources come again in a new order.
Json run_blend(const BlendOptions& options);
std::string blend_table(const Json& report);

struct DraftsOptions {
  Launch launch;
  size_t rounds = 3;
  /// Tokens of a system prompt before each task.
  size_t depth = 0;
  /// For `serve --draft-model`, or empty.
  std::string draft_model;
};

/// The model edits code and writes prose, with and without drafts.
Json run_drafts(const DraftsOptions& options);
std::string drafts_table(const Json& report);

}  // namespace reprise::bench
