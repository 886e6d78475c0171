#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/periodic.h"
#include "base/tokens.h"
#include "compose/composition.h"

namespace reprise {

class ServedModel;

/// Prefills the start of a prompt with each Skill while the engine is idle, and again after a Skill
/// is edited. Its destructor waits for that, unless the model's runtime has stopped.
class SkillWarmer {
 public:
  /// Prefills for each of `tenants`, and stops at `most_tokens` in all.
  SkillWarmer(ServedModel& served, std::vector<std::string> tenants, size_t most_tokens);

 private:
  bool warm(const compose::Settings& settings);
  Tokens start_with(const compose::Settings& settings, const std::string& skill,
                    const std::string& cache_namespace) const;
  Tokens append_skill(Tokens router, const compose::SkillSet& all, const compose::Skill& skill,
                      const std::string& cache_namespace) const;
  std::optional<size_t> compute(Tokens tokens, const std::string& cache_namespace);

  ServedModel& served_;
  std::vector<std::string> tenants_;
  size_t most_tokens_;
  std::shared_ptr<const compose::SkillSet> warmed_;
  Periodic thread_;
};

}  // namespace reprise
