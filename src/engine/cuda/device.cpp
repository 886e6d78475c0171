#include "engine/cuda/device.h"

#include <spdlog/spdlog.h>

#include <array>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"

// cmake/cuda.cmake makes these of the kernels.
extern "C" const std::byte reprise_cuda_kernels[], reprise_cuda_hopper[];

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
  info_.has_wgmma = info_.capability == 90 && !environment("REPRISE_NO_WGMMA");
  check(driver_.cuDriverGetVersion(&driver_version_), "starting");
  if (info_.capability < DeviceInfo().capability) {
    throw Error(
        "the cuda engine needs compute capability 8.0, and the {} has {}.{}; use --engine llama",
        info_.name, info_.capability / 10, info_.capability % 10);
  }
  check(driver_.cuDevicePrimaryCtxRetain(&context_, device), "starting");
  check(driver().cuModuleLoadData(&module_, reprise_cuda_kernels), "loading the kernels");
  if (info_.has_wgmma)
    check(driver().cuModuleLoadData(&hopper_module_, reprise_cuda_hopper), "loading the kernels");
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

Device::Kernel Device::kernel(std::string_view name) {
  constexpr std::string_view kAction = "loading a kernel";
  const std::scoped_lock lock(kernels_mutex_);
  if (const auto found = kernels_.find(name); found != kernels_.end()) return found->second;
  CUfunction function = nullptr;
  note(driver().cuModuleGetFunction(&function,
                                    name.starts_with("hopper_") ? hopper_module_ : module_,
                                    std::string(name).c_str()),
       kAction);
  note(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   info_.shared_bytes),
       kAction);
  // Only kernels that were compiled for 9.0 wait for those before them, and graphs keep an early
  // start from CUDA 12.3 on.
  int compiled_for = 0;
  note(driver().cuFuncGetAttribute(&compiled_for, CU_FUNC_ATTRIBUTE_PTX_VERSION, function),
       kAction);
  const bool starts_early = compiled_for >= 90 && driver_version_ >= 12030;
  // Kernels share a processor only if they divide its memory alike.
  if (starts_early) {
    note(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                     CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
         kAction);
  }
  return kernels_[name] = {function, starts_early};
}

void Device::launch(const Launch& launch, std::span<const std::byte> params) {
  size_t size = params.size();
  std::array<void*, 5> extra = {
      CU_LAUNCH_PARAM_BUFFER_POINTER,  // NOLINT(performance-no-int-to-ptr)
      const_cast<std::byte*>(params.data()),
      CU_LAUNCH_PARAM_BUFFER_SIZE,  // NOLINT(performance-no-int-to-ptr)
      &size, CU_LAUNCH_PARAM_END};
  const auto [function, starts_early] = kernel(launch.kernel);
  CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  const auto count = [](size_t value) { return static_cast<unsigned>(value); };
  const CUlaunchConfig config{.gridDimX = count(launch.blocks.x),
                              .gridDimY = count(launch.blocks.y),
                              .gridDimZ = count(launch.blocks.z),
                              .blockDimX = count(launch.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = count(launch.shared_bytes),
                              .hStream = is_capturing ? CU_STREAM_PER_THREAD : stream_,
                              .attrs = &early,
                              .numAttrs = starts_early ? 1U : 0U};
  const CUresult result = driver().cuLaunchKernelEx(&config, function, nullptr, extra.data());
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
