#include "engine/cuda/device.h"

#include <spdlog/spdlog.h>

#include <array>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/size.h"

// cmake/cuda.cmake makes this of the kernels.
extern "C" const std::byte reprise_cuda_kernels[];

namespace reprise::cuda {
namespace {

// A capture is on the thread's own stream, so that other threads can go on using the computing one.
thread_local bool is_capturing = false;

CUdeviceptr address_of(const void* pointer) {
  return std::bit_cast<CUdeviceptr>(pointer);
}

}  // namespace

Device& Device::get() {
  // It is never destroyed, since at exit the driver may have gone first.
  static auto* const device = new Device();
  return *device;
}

Device::Device() {
  check(driver_.cuInit(0), "starting");
  CUdevice device = 0;
  check(driver_.cuDeviceGet(&device, 0), "starting");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver_.cuDeviceGetAttribute(&value, which, device), "starting");
    return value;
  };
  std::array<char, 256> name{};
  check(driver_.cuDeviceGetName(name.data(), name.size(), device), "starting");
  info_ = {name.data(),
           (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
               attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
           attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
           attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
  if (info_.capability < DeviceInfo().capability) {
    throw Error(
        "the cuda engine needs compute capability 8.0, and the {} has {}.{}; use --engine llama",
        info_.name, info_.capability / 10, info_.capability % 10);
  }
  check(driver_.cuDevicePrimaryCtxRetain(&context_, device), "starting");
  check(driver().cuModuleLoadData(&module_, reprise_cuda_kernels), "loading the kernels");
  check(driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "starting");
  check(driver().cuEventCreate(&before_transfers_, CU_EVENT_DISABLE_TIMING), "starting");
}

// A failure to make the context current shows in the call that follows.
const Driver& Device::driver() const {
  thread_local bool is_current = false;
  if (!is_current) is_current = driver_.cuCtxSetCurrent(context_) == CUDA_SUCCESS;
  return driver_;
}

void Device::check(CUresult result, std::string_view action) const {
  if (result != CUDA_SUCCESS)
    throw Error("{}", failure().value_or(driver_.explain(result, action)));
}

void Device::note(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS) return;
  const std::scoped_lock lock(failure_mutex_);
  if (failure_) return;
  failure_ = driver_.explain(result, action) + "; restart the server";
  spdlog::error("{}", *failure_);
}

std::optional<std::string> Device::failure() const {
  const std::scoped_lock lock(failure_mutex_);
  return failure_;
}

void Device::synchronize(CUstream stream, std::string_view action) const {
  note(driver().cuStreamSynchronize(stream), action);
  if (const std::optional<std::string> text = failure()) throw Error("{}", *text);
}

size_t Device::free_bytes() const {
  size_t free = 0;
  size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "measuring its memory");
  return free;
}

Memory Device::allocate(size_t bytes) const {
  if (bytes == 0) return nullptr;
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, bytes), "allocating " + format_size(bytes));
  return {std::bit_cast<std::byte*>(address), [this](std::byte* memory) {
            driver().cuStreamSynchronize(stream_);
            driver().cuMemFree(address_of(memory));
          }};
}

Memory Device::allocate_pinned(size_t bytes) const {
  if (bytes == 0) return nullptr;
  void* address = nullptr;
  const CUresult result = driver().cuMemHostAlloc(&address, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    throw Error("{} of main memory cannot be pinned for the GPU", format_size(bytes));
  check(result, "pinning main memory");
  return {static_cast<std::byte*>(address), [this](std::byte* memory) {
            driver().cuStreamSynchronize(stream_);
            driver().cuMemFreeHost(memory);
          }};
}

CUfunction Device::function(std::string_view name) {
  const std::scoped_lock lock(functions_mutex_);
  if (const auto found = functions_.find(name); found != functions_.end()) return found->second;
  CUfunction function = nullptr;
  note(driver().cuModuleGetFunction(&function, module_, std::string(name).c_str()),
       "loading a kernel");
  note(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   info_.shared_bytes),
       "loading a kernel");
  return functions_[name] = function;
}

void Device::launch(const Launch& launch, std::span<const std::byte> params) {
  size_t size = params.size();
  std::array<void*, 5> extra = {
      CU_LAUNCH_PARAM_BUFFER_POINTER,  // NOLINT(performance-no-int-to-ptr)
      const_cast<std::byte*>(params.data()),
      CU_LAUNCH_PARAM_BUFFER_SIZE,  // NOLINT(performance-no-int-to-ptr)
      &size, CU_LAUNCH_PARAM_END};
  const auto [x, y, z] = launch.blocks;
  const CUresult result = driver().cuLaunchKernel(
      function(launch.kernel), x, y, z, launch.threads, 1, 1, launch.shared_bytes,
      is_capturing ? CU_STREAM_PER_THREAD : stream_, nullptr, extra.data());
  if (result != CUDA_SUCCESS) note(result, fmt::format("starting {}", launch.kernel));
}

void Device::launch(const Graph& graph) const {
  note(driver().cuGraphLaunch(graph.get(), stream_), "starting a step");
}

void Device::copy(const Copy& copy, CUstream stream) const {
  note(driver().cuMemcpyAsync(address_of(copy.to), address_of(copy.from), copy.bytes, stream),
       "copying");
}

void Device::copy(const Copy& copy) const {
  this->copy(copy, stream_);
}

void Device::zero(void* target, size_t bytes) const {
  note(driver().cuMemsetD8Async(address_of(target), 0, bytes, stream_), "clearing memory");
}

void Device::order_transfers() const {
  note(driver().cuEventRecord(before_transfers_, stream_), "copying");
}

void Device::wait() const {
  synchronize(stream_, "computing");
}

Graph Device::capture(const std::function<void()>& queue) {
  constexpr std::string_view kAction = "making a graph";
  check(driver().cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED),
        kAction);
  is_capturing = true;
  queue();
  is_capturing = false;
  CUgraph nodes = nullptr;
  check(driver().cuStreamEndCapture(CU_STREAM_PER_THREAD, &nodes), kAction);
  const std::unique_ptr<CUgraph_st, CUresult (*)(CUgraph)> owner(nodes, driver_.cuGraphDestroy);
  CUgraphExec graph = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&graph, nodes, 0), kAction);
  return {graph, [this](CUgraphExec own) { driver().cuGraphExecDestroy(own); }};
}

void Device::transfer(std::span<const Copy> copies) const {
  note(driver().cuStreamWaitEvent(CU_STREAM_PER_THREAD, before_transfers_, 0), "copying");
  for (const Copy& each : copies) copy(each, CU_STREAM_PER_THREAD);
  synchronize(CU_STREAM_PER_THREAD, "copying");
}

}  // namespace reprise::cuda
