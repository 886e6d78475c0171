// Finds what changes from one use of a prompt to the next, and stands ahead of text that does not.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::compose {

struct Finding {
  std::string file;
  size_t line = 0;
  /// "placeholder", "time" or "id", or "broken" for a file that cannot be used.
  std::string kind;
  /// What was found, or why the file is broken.
  std::string text;
  /// An estimate of the stable text that comes after it.
  size_t tokens_at_risk = 0;
  /// A comment in the file says that it is intended.
  bool accepted = false;
};

/// Returns at most one finding for each line, with no `file`. Nothing fills in a Skill's code
/// samples, but a template's may have placeholders. `later_bytes` of stable text follow.
std::vector<Finding> lint_text(std::string_view text, bool is_skill, size_t later_bytes = 0);

struct Linted {
  size_t files = 0;
  std::vector<Finding> findings;
};

/// Lints a template, a Skill, or a folder of any of them. Throws Error if there is none.
Linted lint(const std::filesystem::path& path);

}  // namespace reprise::compose
