#include "base/machine.h"

#include <unistd.h>

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "base/error.h"
#include "base/tokens.h"
#include "base/topology.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// This process's control group and those above it: a limit on any of them binds.
std::vector<fs::path> control_groups() {
  std::vector<fs::path> groups = {"/sys/fs/cgroup"};
  std::ifstream list("/proc/self/cgroup");
  for (std::string line; std::getline(list, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const fs::path& name : fs::path(line.substr(4))) groups.push_back(groups.back() / name);
  }
  return groups;
}

size_t physical_cores() {
#ifdef __APPLE__
  int cores = 1;
  size_t size = sizeof cores;
  if (sysctlbyname("hw.perflevel0.physicalcpu", &cores, &size, nullptr, 0) != 0) {
    sysctlbyname("hw.physicalcpu", &cores, &size, nullptr, 0);
  }
  return static_cast<size_t>(cores);
#else
  return allowed_cores().size();
#endif
}

}  // namespace

size_t usable_memory() {
  auto bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  for (const fs::path& group : control_groups()) {
    size_t limit = 0;
    if (std::ifstream(group / "memory.max") >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

size_t usable_cores() {
  size_t cores = physical_cores();
  for (const fs::path& group : control_groups()) {
    size_t quota = 0;
    size_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period) {
      cores = std::min(cores, ceil_div(quota, period));
    }
  }
  return std::max<size_t>(cores, 1);
}

size_t disk_margin(size_t capacity) {
  constexpr size_t kMost = size_t{2} << 30U;
  return std::min(capacity / 20, kMost);
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path user_cache_folder() {
  // XDG says to ignore a relative path, which would lie in the working folder.
  if (const auto folder = environment("XDG_CACHE_HOME"); folder && folder->starts_with('/'))
    return *folder;
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache";
  throw Error("cannot find a cache folder: set HOME or XDG_CACHE_HOME");
}

}  // namespace reprise
