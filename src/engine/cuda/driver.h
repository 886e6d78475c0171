// NVIDIA's driver, which is loaded on first use, so that the program also starts without one.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

// cuda.h turns some of these names into those of their current versions.
// clang-format off
#define REPRISE_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent) X(cuModuleLoadData) X(cuModuleGetFunction) \
  X(cuFuncSetAttribute) X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) \
  X(cuMemFreeHost) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuStreamCreate) X(cuStreamSynchronize) \
  X(cuStreamWaitEvent) X(cuEventCreate) X(cuEventRecord) X(cuLaunchKernelEx) X(cuDriverGetVersion) X(cuFuncGetAttribute) \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) \
  X(cuGraphDestroy) X(cuGraphExecDestroy)
// clang-format on

namespace reprise::cuda {

struct Driver {
  /// Throws Error if there is none, or it is too old.
  static Driver load();

  /// `action` completes "the GPU failed while ...".
  std::string explain(CUresult result, std::string_view action) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name takes none.
#define REPRISE_MEMBER(name) decltype(&::name) name = nullptr;
  REPRISE_DRIVER_FUNCTIONS(REPRISE_MEMBER)
#undef REPRISE_MEMBER
};

}  // namespace reprise::cuda
