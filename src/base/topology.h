// Where threads run, and where their memory is. Only Linux lets a process say.
#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

namespace reprise {

struct Core {
  /// Its hardware threads that this process may use.
  std::vector<int> cpus;
  int node = 0;
};

/// The physical cores of so many `cpus`, as `folder` describes them.
std::vector<Core> cores_of(const std::vector<int>& cpus,
                           const std::filesystem::path& folder = "/sys/devices/system/cpu");
/// Those that the calling thread may run on. Empty if the system does not tell.
std::vector<Core> allowed_cores();

/// Keeps the calling thread on `core`, if the system allows.
void pin_thread(const Core& core);

/// Has the calling thread, and those that it starts, take pages from the cores' NUMA nodes in turn.
/// Returns false for one node, and where a policy is set already, as by numactl.
bool interleave_memory(const std::vector<Core>& cores);

}  // namespace reprise
