#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "serving/local_model.h"

namespace reprise {

/// Has the start of a prompt with each Skill computed while the engine is idle, and again after an
/// edit, for as long as it lasts.
class SkillWarmer {
 public:
  /// It computes for these tenants, and stops at `most_tokens` in all.
  SkillWarmer(LocalModel& local, std::vector<std::string> tenants, size_t most_tokens);
  SkillWarmer(const SkillWarmer&) = delete;
  SkillWarmer& operator=(const SkillWarmer&) = delete;
  ~SkillWarmer();

 private:
  struct Signal;
  class Wait;

  void run();
  bool warm(const compose::Settings& settings);
  Tokens start_with(const compose::Settings& settings, const std::string& skill,
                    const std::string& cache_namespace) const;
  Tokens append_skill(Tokens router, const compose::SkillSet& all, const compose::Skill& skill,
                      const std::string& cache_namespace) const;
  std::optional<size_t> compute(Tokens tokens, const std::string& cache_namespace);

  LocalModel& local_;
  std::vector<std::string> tenants_;
  size_t most_tokens_;
  std::shared_ptr<Signal> signal_;
  std::thread thread_;
};

}  // namespace reprise
