#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/engine.h"
#include "runtime/budget.h"
#include "runtime/job.h"

namespace reprise {

/// The one thread that owns the cache and drives the engine. Any thread may hand it jobs.
class Runtime {
 public:
  /// `engine` must outlive the runtime, and nothing else may use it meanwhile.
  Runtime(Engine& engine, const Budget& budget, bool reuse_prefixes);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime() { stop(); }

  size_t context() const { return context_; }

  /// The jobs arrive together, in this order.
  void submit(std::vector<Job> jobs);

  /// Cancels all jobs, those submitted later too, and waits for the step under way.
  void stop();

 private:
  void run(Engine& engine);

  size_t context_;
  PrefixCache cache_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Job> inbox_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace reprise
