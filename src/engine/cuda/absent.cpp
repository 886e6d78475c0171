// The cuda engine of a build that has no kernels.
#include "base/error.h"
#include "engine/cuda/cuda_engine.h"
#include "engine/cuda/self_test.h"

namespace reprise::cuda {
namespace {

[[noreturn]] void refuse() {
  throw Error(
      "this build has no cuda engine, which needs Linux and NVIDIA's ptxas; use --engine llama");
}

}  // namespace

bool is_available() {
  return false;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps it.
std::unique_ptr<Engine> make_engine(const GgufFile& /*file*/, arch::ModelSpec /*spec*/,
                                    const EngineOptions& /*options*/, const Tuning& /*tuning*/) {
  refuse();
}

EngineInfo plan_engine(const GgufFile& /*file*/, const EngineOptions& /*options*/,
                       bool /*this_gpu*/) {
  refuse();
}

float run_self_test(const GgufFile& /*file*/, const EngineOptions& /*options*/) {
  refuse();
}

}  // namespace reprise::cuda
