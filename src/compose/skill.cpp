#include "compose/skill.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "compose/text_file.h"

namespace reprise::compose {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& skill_file) {
  return fs::absolute(skill_file).lexically_normal().parent_path();
}

// The path with all links followed. Empty if the file is missing, or not within the folder.
fs::path path_within(const fs::path& folder, const fs::path& path) {
  std::error_code missing;
  const fs::path root = fs::canonical(folder, missing);
  const fs::path inner = fs::canonical(folder / path, missing).lexically_relative(root);
  return missing || inner.empty() || *inner.begin() == ".." ? fs::path() : root / inner;
}

bool is_hidden(const fs::path& path) {
  return std::ranges::any_of(
      path, [](const fs::path& part) { return part != "." && part.string().starts_with('.'); });
}

std::string in_one_line(std::string_view text) {
  std::string line;
  for (const char c : trim(text)) {
    const bool is_space = kWhitespace.find(c) != std::string_view::npos;
    if (!is_space || !line.ends_with(' ')) line += is_space ? ' ' : c;
  }
  return line;
}

bool is_skill_name(std::string_view name) {
  constexpr size_t kLongest = 64;
  return !name.empty() && name.size() <= kLongest && !name.starts_with('-') &&
         !name.ends_with('-') && name.find("--") == std::string_view::npos &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

class SkillReader {
 public:
  explicit SkillReader(const fs::path& file) : skill_{.file = file} {}

  Skill read() {
    const fs::path real = path_within(folder_of(skill_.file), skill_.file.filename());
    if (real.empty()) fail(1, "it is a link that leads outside the Skill's folder, or nowhere");
    try {
      text_ = read_text_file(real);
    } catch (const Error& error) {
      fail(1, fmt::format("it {}", error.what()));
    }
    read_fields(split());
    return std::move(skill_);
  }

 private:
  [[noreturn]] void fail(size_t line, std::string_view cause) const {
    throw BrokenSkill(skill_.file, line, cause);
  }

  // `rest` is an end of the text.
  size_t line_at(std::string_view rest) const {
    return 1 +
           static_cast<size_t>(std::ranges::count(text_, '\n') - std::ranges::count(rest, '\n'));
  }

  // Sets the body, and returns the front matter with all lines before it.
  std::string split() {
    const auto take_line = [](std::string_view& text) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      return trim_end(line);
    };
    std::string_view rest = trim_start(text_);
    opening_line_ = line_at(rest);
    if (take_line(rest) != "---")
      fail(opening_line_, "it must start with ---, then 'name' and 'description', then ---");
    std::string yaml(opening_line_, '\n');
    for (std::string_view line; (line = take_line(rest)) != "---"; yaml.append(line) += '\n') {
      // Claude Code takes `[a] [b]` here, which is no YAML.
      if (line.starts_with("argument-hint: [")) line = "";
      if (rest.empty()) fail(opening_line_, "the front matter has no closing ---");
    }
    for (std::string_view next = rest; !next.empty() && take_line(next).empty();) rest = next;
    skill_.body_line = line_at(rest);
    skill_.body = trim_end(rest);
    return yaml;
  }

  void read_fields(const std::string& yaml) {
    constexpr size_t kLongestDescription = 1024;
    YAML::Node fields;
    try {
      fields = YAML::Load(yaml + "...\n");  // With no end, a quote might stay open.
    } catch (const YAML::Exception& error) {
      fail(std::min(static_cast<size_t>(std::max(error.mark.line, 0)) + 1,
                    static_cast<size_t>(std::ranges::count(yaml, '\n'))),
           fmt::format("the front matter is not YAML: {}; put the whole value in quotes",
                       error.msg));
    }
    const size_t name_line = read_field(fields, "name", skill_.name);
    skill_.description_line = read_field(fields, "description", skill_.description);
    if (!is_skill_name(skill_.name))
      fail(name_line, "'name' must be up to 64 lowercase letters, digits and single hyphens");
    if (const std::string folder = folder_of(skill_.file).filename();
        lowercase(folder) != skill_.name)
      fail(name_line,
           fmt::format("'name' is {}, and must be that of its folder, {}", skill_.name, folder));
    if (count_characters(skill_.description) > kLongestDescription)
      fail(skill_.description_line, "'description' is longer than 1024 characters");
  }

  // Reads a field into `value`, and returns its line number.
  size_t read_field(const YAML::Node& fields, std::string_view key, std::string& value) const {
    size_t line = 0;
    for (const auto& field : fields.IsMap() ? fields : YAML::Node()) {
      if (lowercase(field.first.Scalar()) != key) continue;
      const bool is_second = line > 0;
      line = static_cast<size_t>(field.first.Mark().line) + 1;
      if (is_second) fail(line, fmt::format("'{}' is given twice", key));
      value = in_one_line(field.second.Scalar());
      if (value.empty() || !is_utf8(value)) fail(line, fmt::format("'{}' must be some text", key));
    }
    if (line == 0) fail(opening_line_, fmt::format("the front matter has no '{}'", key));
    return line;
  }

  Skill skill_;
  std::string text_;
  size_t opening_line_ = 1;
};

}  // namespace

std::optional<fs::path> find_skill_file(const fs::path& folder) {
  std::error_code gone;
  if (fs::exists(folder / "SKILL.md", gone)) return folder / "SKILL.md";
  for (fs::directory_iterator entry(folder, gone), end; entry != end; entry.increment(gone)) {
    if (lowercase(entry->path().filename().string()) == "skill.md") return entry->path();
  }
  return std::nullopt;
}

Skill read_skill(const fs::path& file) {
  return SkillReader(file).read();
}

std::vector<std::string> list_skill_files(const Skill& skill, size_t most) {
  constexpr size_t kMostEntries = 10'000;
  const fs::path folder = folder_of(skill.file);
  std::vector<std::string> files;
  std::error_code gone;
  size_t seen = 0;
  for (fs::recursive_directory_iterator entry(folder, gone), end;
       entry != end && ++seen <= kMostEntries; entry.increment(gone)) {
    const fs::path path = entry->path().lexically_relative(folder);
    if (is_hidden(path)) {
      entry.disable_recursion_pending();
    } else if (path != skill.file.filename() &&
               fs::is_regular_file(path_within(folder, path), gone)) {
      files.push_back(path.generic_string());
    }
  }
  std::ranges::sort(files);
  files.resize(std::min(files.size(), most));
  return files;
}

std::string read_skill_file(const Skill& skill, const std::string& path) {
  constexpr size_t kMostListed = 50;
  const bool is_plain =
      fs::path(path).is_relative() && !is_hidden(path) && path.find('\0') == std::string::npos;
  const fs::path real = is_plain ? path_within(folder_of(skill.file), path) : fs::path();
  if (std::error_code gone; !fs::is_regular_file(real, gone)) {
    const std::vector<std::string> files = list_skill_files(skill, kMostListed);
    if (files.empty()) throw Error("The Skill {} has no further files.", skill.name);
    throw Error("The Skill {} has no file {}. It has: {}", skill.name, excerpt(path),
                fmt::join(files, ", "));
  }
  try {
    return read_text_file(real);
  } catch (const Error& error) {
    throw Error("The file {} {}.", excerpt(path), error.what());
  }
}

}  // namespace reprise::compose
