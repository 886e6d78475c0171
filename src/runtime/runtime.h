#pragma once

#include <condition_variable>
#include <forward_list>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cache/disk/tier.h"
#include "cache/prefix_cache.h"
#include "cache/remote/tier.h"
#include "engine/engine.h"
#include "runtime/budget.h"
#include "runtime/draft/speculator.h"
#include "runtime/job.h"

namespace reprise {

class Scheduler;

Geometry geometry_of(const EngineInfo& engine);

struct RemoteSettings {
  /// Null for none. It must outlive the runtime.
  remote::Valkey* valkey = nullptr;
  std::string kv_fingerprint;
};

/// The one thread that owns the cache and drives the engine. Any thread may hand it jobs.
class Runtime {
 public:
  /// `engine`, and any `draft_model`, must outlive the runtime, and nothing else may use them
  /// meanwhile.
  Runtime(Engine& engine, const Budget& budget, bool reuse_prefixes,
          std::optional<disk::Settings> disk, const RemoteSettings& remote = {},
          draft::DraftModel* draft_model = nullptr);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime() { stop(); }

  size_t context() const { return budget_.context; }

  /// As `Engine::failure`.
  std::optional<std::string> failure() const { return engine_.failure(); }
  bool reuses() const { return cache_.reuses(); }
  /// How many replies can run at once.
  size_t slots() const { return engine_.info().max_sequences; }
  bool drafts() const { return engine_.info().verifies_drafts && budget_.draft_tokens > 0; }
  bool blends() const { return engine_.info().blends; }
  const Geometry& geometry() const { return cache_.geometry(); }
  /// The pool's name as a tier, and the flag that sets its size.
  const char* pool_name() const { return cache_.name(); }
  const char* pool_flag() const { return budget_.pool_flag; }
  const std::vector<Tier*>& tiers() const { return cache_.tiers(); }

  /// Throws RequestError if the engine has failed, or the queue is full and this tenant has its
  /// equal share of it or more.
  void check_queue(const std::string& tenant);
  /// The jobs arrive together, in this order.
  void submit(std::vector<Job> jobs);

  /// Says that something has ended which a job may be waiting for, such as an image's encoding.
  void wake();

  /// Takes effect before any job that is submitted later.
  void pin(Pin pin);
  /// Removes what deleted owners have in every tier and among the drafts, and waits for that. False
  /// if a tier has failed or is slow, or the runtime has stopped.
  bool erase(const std::vector<Owner>& owners);

  /// The load after the last step. Newer jobs count as running while the engine has slots for them.
  struct Load {
    size_t waiting = 0;
    size_t running = 0;
    size_t leased_pages = 0;
    size_t capacity_pages = 0;
    size_t tokens = 0;  // Prompt and generated tokens of all waiting and running jobs.
    TierLoad pool;
  };
  Load load();

  /// As `PrefixCache::list`. It waits for the step under way.
  PageList list_pool(std::string_view suffix, size_t most);

  /// Cancels all jobs, those submitted later too, and waits for the step under way and the tiers.
  void stop();

 private:
  std::vector<Tier*> open_tiers(bool reuse_prefixes, std::optional<disk::Settings> disk,
                                const RemoteSettings& remote);
  // Has the thread call `work` before it takes up newer jobs. Not valid once the runtime has
  // stopped.
  std::future<void> post(std::function<void()> work);
  void run();
  // These two need `mutex_` held.
  Load current_load() const;
  void publish_load(Scheduler& scheduler);

  Engine& engine_;
  Budget budget_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Job> inbox_;
  std::vector<std::packaged_task<void()>> posted_;
  Load load_;
  size_t arriving_ = 0;  // Jobs of the step under way that `load_` lacks.
  // Each tenant's jobs that have no slot, those in the inbox too. No entry is 0.
  std::map<std::string, ptrdiff_t> waiting_;
  bool is_woken_ = false;
  bool stopping_ = false;
  std::shared_ptr<PageStore> pages_;
  std::forward_list<std::unique_ptr<Tier>> tiers_;  // The nearest is first, and is destroyed first.
  PrefixCache cache_;
  draft::Speculator speculator_;
  std::thread thread_;
};

}  // namespace reprise
