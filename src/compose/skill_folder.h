#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "compose/skill.h"

namespace reprise::compose {

/// A folder's Skills at one moment.
struct SkillSet {
  std::map<std::string, Skill> skills;
  std::vector<BrokenSkill> broken;

  /// The name may be in any letter case. Null if there is no such Skill.
  const Skill* find(std::string_view name) const;
  /// Says that there is no such Skill, and which there are.
  std::string unknown(std::string_view name) const;
};

/// The SKILL.md of this folder, or else those of the folders up to three levels below it, sorted.
std::vector<std::filesystem::path> find_skill_files(const std::filesystem::path& folder);

SkillSet read_skills(const std::vector<std::filesystem::path>& files);

/// Follows the edits to a folder of Skills. Safe to use from any thread.
class SkillFolder {
 public:
  /// The empty path has no Skills.
  explicit SkillFolder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// The Skills as their files are now. The object is the same until they change.
  std::shared_ptr<const SkillSet> current();

 private:
  std::filesystem::path folder_;
  std::mutex mutex_;
  std::string stamp_;
  std::shared_ptr<const SkillSet> set_ = std::make_shared<SkillSet>();
};

}  // namespace reprise::compose
