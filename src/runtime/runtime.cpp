#include "runtime/runtime.h"

#include <algorithm>
#include <utility>

#include "cache/host/tier.h"
#include "runtime/scheduler.h"

namespace reprise {

Geometry geometry_of(const EngineInfo& engine) {
  return {engine.page, engine.checkpoint, engine.weight_bytes};
}

Runtime::Runtime(Engine& engine, const Budget& budget, bool reuse_prefixes,
                 std::optional<disk::Settings> disk, const RemoteSettings& remote,
                 draft::DraftModel* draft_model)
    : engine_(engine),
      budget_(budget),
      pages_(engine.make_pages(budget.cache_pages)),
      cache_(geometry_of(engine.info()), budget.cache_pages, reuse_prefixes,
             open_tiers(reuse_prefixes, std::move(disk), remote), pages_,
             engine.info().device_bytes.has_value()),
      speculator_(engine, budget.draft_tokens, reuse_prefixes, draft_model) {
  if (std::ranges::any_of(tiers(), &Tier::has_entries)) cache_.prepare_for_restore();
  load_.pool = cache_.load();
  thread_ = std::thread([this] { run(); });
}

// From the slowest up, since a tier may relay to those behind it.
std::vector<Tier*> Runtime::open_tiers(bool reuse_prefixes, std::optional<disk::Settings> disk,
                                       const RemoteSettings& remote) {
  const Geometry geometry = geometry_of(engine_.info());
  const auto wake = [this] { this->wake(); };
  std::vector<Tier*> tiers;
  const auto add = [&](auto tier) {
    tiers.insert(tiers.begin(), tier.get());
    tiers_.push_front(std::move(tier));
  };
  if (remote.valkey != nullptr)
    add(std::make_unique<remote::Tier>(*remote.valkey, geometry, remote.kv_fingerprint, wake));
  if (disk) add(std::make_unique<disk::Tier>(std::move(*disk), wake));
  if (reuse_prefixes && budget_.host_pages > 0)
    add(std::make_unique<host::Tier>(geometry, budget_.host_pages, budget_.cache_pages, pages_,
                                     tiers, wake));
  return tiers;
}

void Runtime::check_queue(const std::string& tenant) {
  if (const auto cause = failure()) throw RequestError(Fault::kUnavailable, "", "{}", *cause);
  const std::scoped_lock lock(mutex_);
  const size_t waiting = current_load().waiting;
  const auto own = waiting_.find(tenant);
  if (waiting < budget_.max_queue || own == waiting_.end() ||
      static_cast<size_t>(own->second) * waiting_.size() < budget_.max_queue)
    return;
  throw RequestError(Fault::kQueueFull, "",
                     "the queue is full, with {} waiting; try again shortly. On the server, "
                     "--max-queue sets its length",
                     waiting);
}

void Runtime::submit(std::vector<Job> jobs) {
  const std::scoped_lock lock(mutex_);
  for (Job& job : jobs) {
    if (stopping_) {
      job.listener->on_end({.finish_reason = FinishReason::kCancelled});
    } else {
      if (!job.is_background) ++waiting_[job.tenant];
      inbox_.push_back(std::move(job));
    }
  }
  wake_.notify_one();
}

void Runtime::wake() {
  const std::scoped_lock lock(mutex_);
  is_woken_ = true;
  wake_.notify_one();
}

std::future<void> Runtime::post(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  wake_.notify_one();
  return stopping_ ? std::future<void>() : posted_.emplace_back(std::move(work)).get_future();
}

void Runtime::pin(Pin pin) {
  post([this, own = std::move(pin)] { cache_.pin(own); });
}

bool Runtime::erase(const std::vector<Owner>& owners) {
  constexpr std::chrono::seconds kTimeout{10};
  std::future<void> has_left_pool = post([&] {
    cache_.erase(owners);
    speculator_.erase(owners);
  });
  if (!has_left_pool.valid()) return false;
  has_left_pool.get();
  std::vector<std::future<bool>> answers;
  for (Tier* tier : cache_.tiers()) {
    answers.push_back(tier->erase(owners));
    // Until it answers, a relay may still hand these owners' pages to the tiers after it.
    if (tier->intake() == Intake::kRelay &&
        answers.back().wait_for(kTimeout) != std::future_status::ready)
      return false;
  }
  return std::ranges::all_of(answers, [&](std::future<bool>& answer) {
    return answer.wait_for(kTimeout) == std::future_status::ready && answer.get();
  });
}

Runtime::Load Runtime::load() {
  const std::scoped_lock lock(mutex_);
  return current_load();
}

Runtime::Load Runtime::current_load() const {
  Load load = load_;
  const size_t arrived = arriving_ + inbox_.size();
  const size_t slots = engine_.info().max_sequences;
  const size_t starting = std::min(arrived, slots - std::min(slots, load.running + load.waiting));
  load.running += starting;
  load.waiting += arrived - starting;
  return load;
}

PageList Runtime::list_pool(std::string_view suffix, size_t most) {
  PageList list;
  if (std::future<void> done = post([&] { list = cache_.list(suffix, most); }); done.valid())
    done.get();
  return list;
}

void Runtime::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    wake_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
  for (Tier* tier : cache_.tiers()) tier->flush();
}

void Runtime::publish_load(Scheduler& scheduler) {
  load_ = {.waiting = scheduler.waiting(),
           .running = scheduler.running(),
           .leased_pages = cache_.capacity_pages() - cache_.available_pages(),
           .capacity_pages = cache_.capacity_pages(),
           .tokens = scheduler.tokens(),
           .pool = cache_.load()};
  arriving_ = 0;
  for (const auto& [tenant, change] : scheduler.take_queue_changes()) {
    waiting_[tenant] += change;
    if (waiting_[tenant] == 0) waiting_.erase(tenant);
  }
}

void Runtime::run() {
  Scheduler scheduler(engine_, cache_, budget_.context, speculator_);
  for (bool computed = false;;) {
    std::unique_lock lock(mutex_);
    publish_load(scheduler);
    const auto has_work = [&] {
      return stopping_ || is_woken_ || !inbox_.empty() || !posted_.empty();
    };
    if (scheduler.idle()) {
      for (bool prepares = true; prepares && !has_work();) {
        lock.unlock();
        prepares = cache_.prepare_page();
        lock.lock();
      }
      wake_.wait(lock, has_work);
    } else if (!computed) {
      // Neither a job's cancellation nor a tier's deadline wakes the thread.
      wake_.wait_for(lock, std::chrono::milliseconds(20), has_work);
    }
    is_woken_ = false;
    std::vector<Job> arrived = std::exchange(inbox_, {});
    std::vector<std::packaged_task<void()>> posted = std::exchange(posted_, {});
    arriving_ = arrived.size();
    const bool stopping = stopping_;
    lock.unlock();

    cache_.expire_pins(unix_seconds());
    for (std::packaged_task<void()>& work : posted) work();
    for (Job& job : arrived) scheduler.add(std::move(job));
    if (stopping) return;
    computed = scheduler.step();
  }
}

}  // namespace reprise
