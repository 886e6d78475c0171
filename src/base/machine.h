// What this process may use of the machine, within its container's limits.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

namespace reprise {

size_t usable_memory();

/// Physical cores: a second thread on a core has no arithmetic units of its own.
size_t usable_cores();

/// What our caches leave free of a disk of this capacity, whatever their budgets.
size_t disk_margin(size_t capacity);

/// An environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

/// `$XDG_CACHE_HOME`, or `~/.cache`.
std::filesystem::path user_cache_folder();

}  // namespace reprise
