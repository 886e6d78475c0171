// The process's GPU: its memory, its kernels, and the one stream that computes.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "engine/cuda/driver.h"

namespace reprise::cuda {

/// The defaults are for planning without a GPU.
struct DeviceInfo {
  std::string name = "GPU";
  /// Such as 86 for 8.6.
  int capability = 80;
  int processors = 128;
  /// What a block may have.
  int shared_bytes = 99 * 1024;
  /// Hopper's own kernels are used. They give the same bits as the others.
  bool has_wgmma = false;
};

/// It is freed once the device has finished all that was started.
using Memory = std::shared_ptr<std::byte>;
using Graph = std::shared_ptr<CUgraphExec_st>;

struct Grid {
  size_t x = 1;
  size_t y = 1;
  size_t z = 1;
};

struct Launch {
  /// A string literal.
  const char* kernel = nullptr;
  Grid blocks;
  size_t threads = 0;
  size_t shared_bytes = 0;
};

struct Copy {
  void* to = nullptr;
  const void* from = nullptr;
  size_t bytes = 0;
};

/// Any thread may use it. Calls throw Error if the driver fails, but for those that only queue
/// work.
///
/// Once queued work has failed, no memory can be trusted. So every later `wait` and `transfer`
/// throws, and neither a result nor a page leaves the device until the process ends.
class Device {
 public:
  /// The first that `CUDA_VISIBLE_DEVICES` leaves. Throws Error if there is none, or it is too old.
  static Device& get();

  const DeviceInfo& info() const { return info_; }
  /// What has ended its use, if anything has.
  std::optional<std::string> failure() const;
  size_t free_bytes() const;
  Memory allocate(size_t bytes) const;
  /// Main memory that kernels can reach at the same address, and that is copied at full speed.
  Memory allocate_pinned(size_t bytes) const;

  // These are queued on the computing stream.

  void launch(const Launch& launch, std::span<const std::byte> params);
  template <class Params>
  void launch(const Launch& what, const Params& params) {
    launch(what, std::as_bytes(std::span<const Params>(&params, 1)));
  }
  void launch(const Graph& graph) const;
  void copy(const Copy& copy) const;
  void zero(void* target, size_t bytes) const;
  /// Later transfers come after all that has been queued so far.
  void order_transfers() const;

  /// Until all that has been queued is done.
  void wait() const;

  /// Turns the launches that `queue` makes into a graph, and does not run them.
  Graph capture(const std::function<void()>& queue);

  /// Copies beside the computing stream, and waits for that.
  void transfer(std::span<const Copy> copies) const;

 private:
  struct Kernel {
    CUfunction function = nullptr;
    /// It may start while the one before it runs.
    bool starts_early = false;
  };

  Device();
  const Driver& driver() const;
  void check(CUresult result, std::string_view action) const;
  void note(CUresult result, std::string_view action) const;
  void synchronize(CUstream stream, std::string_view action) const;
  void copy(const Copy& copy, CUstream stream) const;
  Kernel kernel(std::string_view name);

  Driver driver_ = Driver::load();
  DeviceInfo info_;
  CUcontext context_ = nullptr;
  int driver_version_ = 0;
  CUmodule module_ = nullptr;
  CUmodule hopper_module_ = nullptr;
  CUstream stream_ = nullptr;
  CUevent before_transfers_ = nullptr;
  mutable std::mutex failure_mutex_;
  mutable std::optional<std::string> failure_;
  std::mutex kernels_mutex_;
  std::unordered_map<std::string_view, Kernel> kernels_;
};

}  // namespace reprise::cuda
