// A libcuda.so.1 with the calls that the cuda engine makes, over an emulated GPU.
//
// It is as awkward as a real one may be. A stream does nothing until it is waited for, so a missing
// wait or event shows. The host crashes if it touches device memory.
//
// | Variable | |
// |---|---|
// | `EMULATED_GPU_BYTES` | Its memory, by default 512 MiB |
// | `EMULATED_GPU_CAPABILITY` | By default 80 |
// | `EMULATED_GPU_FAULT` | A path. Once that exists, a kernel fails, and so all calls after it |
// | `EMULATED_GPU_SKIPS` | Kernels whose names start so do nothing |
// | `EMULATED_GPU_TRACE` | A file that gets a line for each launch of a kernel or a graph |
#include <cuda.h>
#include <dlfcn.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "blocks.h"
#include "guarded_bytes.h"

using Work = std::function<void()>;

// cuda.h leaves these types to the driver.
// NOLINTBEGIN(readability-identifier-naming)
struct CUgraph_st {
  std::vector<Work> nodes;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  std::deque<Work> queued;
  size_t started = 0;
  std::optional<CUgraph_st> capture;
};
struct CUevent_st {
  CUstream stream = nullptr;
  size_t count = 0;
};
struct CUfunc_st {
  const reprise::emulator::Kernel* kernel;
  size_t most_shared_bytes = size_t{48} * 1024;
};
// NOLINTEND(readability-identifier-naming)

namespace reprise::emulator {
namespace {

size_t setting(const char* name, size_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

size_t capability() {
  return setting("EMULATED_GPU_CAPABILITY", 80);
}

size_t most_shared_bytes() {
  return capability() == 90 ? kMostSharedBytes : size_t{99} * 1024;
}

struct Allocation {
  Allocation(size_t size, bool on_device) : memory(size), is_on_device(on_device) {}

  GuardedBytes memory;
  bool is_on_device;
};

struct Gpu {
  size_t free_bytes() const {
    size_t bytes = total_bytes;
    for (const auto& [address, each] : allocations)
      bytes -= each->is_on_device ? each->memory.bytes().size() : 0;
    return bytes;
  }

  void set_accessible(bool is_accessible) const {
    for (const auto& [address, each] : allocations) {
      if (each->is_on_device) each->memory.set_accessible(is_accessible);
    }
  }

  std::byte* allocate(size_t size, bool on_device) {
    auto allocation = std::make_unique<Allocation>(size, on_device);
    allocation->memory.set_accessible(!on_device);
    std::byte* address = allocation->memory.bytes().data();
    allocations[address] = std::move(allocation);
    return address;
  }

  /// Null for pageable memory.
  const Allocation* holder_of(const std::byte* address, size_t size) const {
    const auto next = allocations.upper_bound(address);
    if (next == allocations.begin()) return nullptr;
    const Allocation& holder = *std::prev(next)->second;
    const std::byte* end = std::to_address(holder.memory.bytes().end());
    if (address < end && address + size > end) fault("a copy goes past its allocation");
    return address < end ? &holder : nullptr;
  }

  std::mutex mutex;
  size_t total_bytes = setting("EMULATED_GPU_BYTES", size_t{512} << 20U);
  std::map<const std::byte*, std::unique_ptr<Allocation>> allocations;
  CUresult failure = CUDA_SUCCESS;
};

Gpu& gpu() {
  static auto* const instance = new Gpu();
  return *instance;
}

thread_local bool has_context = false;

// Runs a call that needs a context.
template <class Body>
CUresult in_context(const Body& body) {
  const std::scoped_lock lock(gpu().mutex);
  if (!has_context) return CUDA_ERROR_INVALID_CONTEXT;
  if (gpu().failure != CUDA_SUCCESS) return gpu().failure;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return gpu().failure;
  } else {
    return body();
  }
}

CUstream_st& stream_of(CUstream handle) {
  thread_local CUstream_st own;
  return handle == CU_STREAM_PER_THREAD ? own : *handle;  // NOLINT(performance-no-int-to-ptr)
}

void enqueue(CUstream handle, Work work) {
  CUstream_st& stream = stream_of(handle);
  if (stream.capture) return stream.capture->nodes.push_back(std::move(work));
  stream.queued.push_back(std::move(work));
}

void run_until(CUstream_st& stream, size_t count) {
  for (; stream.started < count && !stream.queued.empty(); ++stream.started) {
    const Work work = std::move(stream.queued.front());
    stream.queued.pop_front();
    if (gpu().failure == CUDA_SUCCESS) work();
  }
}

void synchronize(CUstream handle) {
  if (stream_of(handle).queued.empty()) return;
  gpu().set_accessible(true);
  run_until(stream_of(handle), SIZE_MAX);
  gpu().set_accessible(false);
}

void trace(CUstream handle, const char* what) {
  const char* path = std::getenv("EMULATED_GPU_TRACE");
  if (path != nullptr && !stream_of(handle).capture)
    std::ofstream(path, std::ios::app) << what << '\n';
}

void run_kernel(const Kernel& kernel, const std::vector<std::byte>& params, Index blocks,
                unsigned threads, size_t shared_bytes) {
  const char* fault_file = std::getenv("EMULATED_GPU_FAULT");
  if (fault_file != nullptr && std::filesystem::exists(fault_file)) {
    gpu().failure = CUDA_ERROR_ILLEGAL_ADDRESS;
    return;
  }
  const char* skipped = std::getenv("EMULATED_GPU_SKIPS");
  if (skipped == nullptr || !std::string_view(kernel.name).starts_with(skipped))
    run_grid(kernel, params.data(), blocks, threads, shared_bytes);
}

}  // namespace

// The parameters have the manual's order, and our own names.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

CUresult cuInit(unsigned /*flags*/) {
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
                                              : "invalid call";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::strncpy(name, "emulated GPU", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  const std::map<CUdevice_attribute, size_t> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability() / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability() % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, most_shared_bytes()}};
  *value = static_cast<int>(values.at(which));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  *context = reinterpret_cast<CUcontext>(&gpu());
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  has_context = context != nullptr;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  constexpr uint32_t kFatBinaryMagic = 0xBA55ED50;
  return in_context([&] {
    *module = static_cast<CUmodule>(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
    return *static_cast<const uint32_t*>(image) == kFatBinaryMagic ? CUDA_SUCCESS
                                                                   : CUDA_ERROR_INVALID_IMAGE;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return in_context([&] {
    const void* kernel = dlsym(module, (std::string("emulated_") + name).c_str());
    *function = new CUfunc_st{static_cast<const Kernel*>(kernel)};
    return kernel != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction /*function*/) {
  *value = static_cast<int>(capability());
  return which == CU_FUNC_ATTRIBUTE_PTX_VERSION ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS;
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
      std::cmp_greater(value, most_shared_bytes()))
    return CUDA_ERROR_INVALID_VALUE;
  return in_context([&] { function->most_shared_bytes = value; });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return in_context([&] {
    *free = gpu().free_bytes();
    *total = gpu().total_bytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return in_context([&] {
    if (size == 0) return CUDA_ERROR_INVALID_VALUE;
    if (size > gpu().free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = std::bit_cast<CUdeviceptr>(gpu().allocate(size, true));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  return in_context([&] { *address = gpu().allocate(size, false); });
}

CUresult cuMemFreeHost(void* address) {
  return in_context([&] {
    if (gpu().allocations.erase(static_cast<std::byte*>(address)) == 0)
      fault("memory is freed twice");
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return cuMemFreeHost(std::bit_cast<void*>(address));
}

// With pageable memory, a driver has read the source or written the target when it returns.
CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  return in_context([&] {
    auto* to = std::bit_cast<std::byte*>(target);
    const auto* from = std::bit_cast<const std::byte*>(source);
    if (gpu().holder_of(from, size) == nullptr) {
      enqueue(stream,
              [to, staged = std::vector(from, from + size)] { std::ranges::copy(staged, to); });
    } else {
      enqueue(stream, [=] { std::memcpy(to, from, size); });
    }
    if (gpu().holder_of(to, size) == nullptr) synchronize(stream);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t size, CUstream stream) {
  return in_context(
      [&] { enqueue(stream, [=] { std::memset(std::bit_cast<void*>(target), value, size); }); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return in_context([&] { *stream = new CUstream_st(); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return in_context([&] { synchronize(stream); });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return in_context([&] { *event = new CUevent_st(); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return in_context([&] { *event = {stream, stream->started + stream->queued.size()}; });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return in_context([&] {
    if (event->stream != nullptr)
      enqueue(stream, [at = *event] { run_until(*at.stream, at.count); });
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** /*params*/,
                          void** extra) {
  const auto [x, y, z, threads, threads_y, threads_z, shared_bytes, stream, attributes, count] =
      *config;
  if (count > 0 && capability() < 90) return CUDA_ERROR_NOT_SUPPORTED;
  if (function == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const Kernel& kernel = *function->kernel;
  const auto* params = static_cast<const std::byte*>(extra[1]);
  if (*static_cast<size_t*>(extra[3]) != kernel.params_bytes || x == 0 || y == 0 || z == 0 ||
      y > UINT16_MAX || z > UINT16_MAX || threads == 0 || threads % kLanes != 0 ||
      threads > kernel.most_threads || threads_y * threads_z != 1 ||
      shared_bytes > function->most_shared_bytes)
    return CUDA_ERROR_INVALID_VALUE;
  return in_context([&] {
    trace(stream, kernel.name);
    enqueue(stream, [=, &kernel, own = std::vector(params, params + kernel.params_bytes)] {
      run_kernel(kernel, own, {x, y, z}, threads, shared_bytes);
    });
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return in_context([&] { stream_of(stream).capture.emplace(); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return in_context(
      [&] { *graph = new CUgraph_st(*std::exchange(stream_of(stream).capture, {})); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return in_context([&] { *instance = new CUgraphExec_st{*graph}; });
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  return in_context([&] {
    trace(stream, "graph");
    for (const Work& node : instance->nodes) enqueue(stream, node);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return in_context([&] { delete graph; });
}
CUresult cuGraphExecDestroy(CUgraphExec instance) {
  return in_context([&] { delete instance; });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace reprise::emulator
