#include "compose/skill_folder.h"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/text.h"

namespace reprise::compose {
namespace {

namespace fs = std::filesystem;

void gather_skill_files(const fs::path& folder, size_t levels, std::vector<fs::path>& files) {
  if (std::optional<fs::path> file = find_skill_file(folder)) {
    files.push_back(std::move(*file));
    return;
  }
  if (levels == 0) return;
  std::error_code gone;
  for (fs::directory_iterator entry(folder, gone), end; entry != end; entry.increment(gone)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && name != "node_modules" && entry->is_directory(gone))
      gather_skill_files(entry->path(), levels - 1, files);
  }
}

// The time of the last change is there for a copy that keeps the time of modification.
std::string stamp_of(const fs::path& file) {
  struct stat status{};
  stat(file.c_str(), &status);
  std::error_code gone;
  return fmt::format(
      "{} {} {} {} {}\n", file.string(), status.st_ino, status.st_size, status.st_ctime,
      static_cast<int64_t>(fs::last_write_time(file, gone).time_since_epoch().count()));
}

}  // namespace

const Skill* SkillSet::find(std::string_view name) const {
  const auto found = skills.find(lowercase(trim(name)));
  return found == skills.end() ? nullptr : &found->second;
}

std::string SkillSet::unknown(std::string_view name) const {
  std::string text = fmt::format("there is no Skill '{}'", excerpt(name));
  for (const BrokenSkill& one : broken) {
    if (lowercase(one.file.parent_path().filename().string()) == lowercase(trim(name)))
      text = fmt::format("the Skill '{}' is broken, as the server's log says, at line {} of its {}",
                         name, one.line, one.file.filename().string());
  }
  if (skills.empty()) return text + "; none is loaded, and --skills DIR loads them";
  return fmt::format("{}; the known ones are {}", text, fmt::join(std::views::keys(skills), ", "));
}

std::vector<fs::path> find_skill_files(const fs::path& folder) {
  constexpr size_t kLevels = 3;
  std::vector<fs::path> files;
  gather_skill_files(folder, kLevels, files);
  std::ranges::sort(files);
  return files;
}

SkillSet read_skills(const std::vector<fs::path>& files) {
  SkillSet set;
  // A broken Skill keeps its name, or a half-saved edit would put another in its place.
  std::map<std::string, fs::path> owners;
  for (const fs::path& file : files) {
    try {
      const auto [first, is_new] =
          owners.emplace(lowercase(file.parent_path().filename().string()), file);
      if (!is_new) throw BrokenSkill(file, 1, "its name is taken by " + first->second.string());
      const Skill skill = read_skill(file);
      set.skills.emplace(skill.name, skill);
    } catch (const BrokenSkill& broken) {
      set.broken.push_back(broken);
    }
  }
  return set;
}

std::shared_ptr<const SkillSet> SkillFolder::current() {
  if (folder_.empty()) return set_;
  const std::scoped_lock lock(mutex_);
  const std::vector<fs::path> files = find_skill_files(folder_);
  std::string stamp;
  for (const fs::path& file : files) stamp += stamp_of(file);
  if (stamp != stamp_) set_ = std::make_shared<SkillSet>(read_skills(files));
  stamp_ = std::move(stamp);
  return set_;
}

}  // namespace reprise::compose
