#include "base/topology.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>
#include <future>

#include "base/files.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

TEST(Topology, JoinsTheAllowedSiblingsOfEachCoreAndKnowsItsNode) {
  const TemporaryFolder folder;
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::filesystem::path own = folder.path() / fmt::format("cpu{}", cpu);
    std::filesystem::create_directories(own / "topology");
    std::filesystem::create_directories(own / fmt::format("node{}", cpu % 4 / 2));
    std::ofstream(own / "topology/thread_siblings_list") << cpu % 4 << ',' << (cpu % 4) + 4 << '\n';
  }
  EXPECT_THAT(cores_of({0, 3, 4, 6, 9}, folder.path()),
              ElementsAre(FieldsAre(ElementsAre(0, 4), 0), FieldsAre(ElementsAre(6), 1),
                          FieldsAre(ElementsAre(3), 1), FieldsAre(ElementsAre(9), 0)));
}

#ifdef __linux__
TEST(Topology, APinnedThreadHasOneCoreAndLeavesOthersTheirs) {
  const std::vector<Core> cores = allowed_cores();
  const auto pinned = [&] {
    pin_thread(cores.back());
    return allowed_cores();
  };
  EXPECT_THAT(std::async(std::launch::async, pinned).get(),
              ElementsAre(FieldsAre(cores.back().cpus, cores.back().node)));
  EXPECT_EQ(allowed_cores().size(), cores.size());
}

TEST(Topology, MemoryIsNotInterleavedOverOneNodeNorAgainstAPolicy) {
  std::async(std::launch::async, [] {
    EXPECT_FALSE(interleave_memory({{.node = 0}, {.node = 0}}));
    // The kernel passes over nodes that it lacks. A container may forbid the call.
    interleave_memory({{.node = 0}, {.node = 1}});
    EXPECT_FALSE(interleave_memory({{.node = 0}, {.node = 1}}));
  }).get();
}
#endif

}  // namespace
}  // namespace reprise
