#include "base/topology.h"

#ifdef __linux__
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <fmt/format.h>

#include <bitset>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>

namespace reprise {

std::vector<Core> cores_of(const std::vector<int>& cpus, const std::filesystem::path& folder) {
  std::map<int, Core> by_first_sibling;
  for (const int cpu : cpus) {
    const std::filesystem::path own = folder / fmt::format("cpu{}", cpu);
    int first = 0;
    if (!(std::ifstream(own / "topology/thread_siblings_list") >> first)) first = cpu;
    Core& core = by_first_sibling[first];
    core.cpus.push_back(cpu);
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(own, ignored)) {
      if (const std::string name = entry.path().filename(); name.starts_with("node"))
        core.node = static_cast<int>(std::strtol(&name[4], nullptr, 10));
    }
  }
  std::vector<Core> cores;
  cores.reserve(by_first_sibling.size());
  for (auto& [first, core] : by_first_sibling) cores.push_back(std::move(core));
  return cores;
}

#ifdef __linux__

std::vector<Core> allowed_cores() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cores_of(cpus);
}

void pin_thread(const Core& core) {
  cpu_set_t own{};
  for (const int cpu : core.cpus) CPU_SET(cpu, &own);
  sched_setaffinity(0, sizeof own, &own);
}

bool interleave_memory(const std::vector<Core>& cores) {
  std::bitset<64> nodes;
  for (const Core& core : cores) nodes[core.node % nodes.size()] = true;
  int policy = 0;
  if (nodes.count() < 2 || syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 ||
      policy != MPOL_DEFAULT)
    return false;
  const auto mask = nodes.to_ulong();
  // The kernel reads one bit fewer than it is told.
  return syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &mask, nodes.size() + 1) == 0;
}

#else

std::vector<Core> allowed_cores() {
  return {};
}
void pin_thread(const Core& /*core*/) {}
bool interleave_memory(const std::vector<Core>& /*cores*/) {
  return false;
}

#endif

}  // namespace reprise
