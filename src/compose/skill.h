// One Agent Skill: a folder with a SKILL.md.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace reprise::compose {

struct Skill {
  std::string name;
  /// Always a single line.
  std::string description;
  std::string body;
  /// Its SKILL.md, and where the parts start in that.
  std::filesystem::path file;
  size_t description_line = 1;
  size_t body_line = 1;

  bool operator==(const Skill&) const = default;
};

class BrokenSkill : public Error {
 public:
  BrokenSkill(const std::filesystem::path& its_file, size_t its_line, std::string_view its_cause)
      : Error("{}:{}: {}", its_file.string(), its_line, its_cause),
        file(its_file),
        line(its_line),
        cause(its_cause) {}

  std::filesystem::path file;
  size_t line;
  std::string cause;
};

/// The folder's SKILL.md, in any letter case.
std::optional<std::filesystem::path> find_skill_file(const std::filesystem::path& folder);

/// Throws BrokenSkill.
Skill read_skill(const std::filesystem::path& file);

/// The paths of a Skill's other files from its folder, sorted. Hidden ones and those that lead
/// outside the folder are not its own.
std::vector<std::string> list_skill_files(const Skill& skill, size_t most);

/// Reads one of those files. Throws Error, in words for the model.
std::string read_skill_file(const Skill& skill, const std::string& path);

}  // namespace reprise::compose
