#include "runtime/runtime.h"

#include <algorithm>
#include <future>
#include <utility>

#include "runtime/scheduler.h"

namespace reprise {

Geometry geometry_of(const EngineInfo& engine) {
  return {engine.page, engine.checkpoint, engine.weight_bytes};
}

Runtime::Runtime(Engine& engine, const Budget& budget, bool reuse_prefixes,
                 std::optional<disk::Settings> disk, const RemoteSettings& remote)
    : engine_(engine),
      context_(budget.context),
      draft_tokens_(budget.draft_tokens),
      max_queue_(budget.max_queue),
      slots_(engine.info().max_sequences),
      blends_(engine.info().blends),
      pool_flag_(budget.pool_flag),
      pages_(engine.make_pages(budget.cache_pages)),
      disk_(disk ? std::make_unique<disk::Tier>(std::move(*disk), [this] { wake_for_tier(); })
                 : nullptr),
      remote_(remote.valkey != nullptr ? std::make_unique<remote::Tier>(
                                             *remote.valkey, geometry_of(engine.info()),
                                             remote.kv_fingerprint, [this] { wake_for_tier(); })
                                       : nullptr),
      host_(reuse_prefixes && budget.host_pages > 0
                ? std::make_unique<host::Tier>(geometry_of(engine.info()), budget.host_pages,
                                               budget.cache_pages, pages_, slower_tiers(),
                                               [this] { wake_for_tier(); })
                : nullptr),
      cache_(geometry_of(engine.info()), budget.cache_pages, reuse_prefixes, all_tiers(), pages_,
             engine.info().device_bytes.has_value()) {
  if (reuse_prefixes && disk_ && disk_->has_entries()) cache_.prepare_for_restore();
  load_.pool = cache_.load();
  thread_ = std::thread([this, &engine] { run(engine); });
}

std::vector<Tier*> Runtime::slower_tiers() const {
  std::vector<Tier*> tiers{disk_.get(), remote_.get()};
  std::erase(tiers, nullptr);
  return tiers;
}

std::vector<Tier*> Runtime::all_tiers() const {
  std::vector<Tier*> tiers = slower_tiers();
  if (host_) tiers.insert(tiers.begin(), host_.get());
  return tiers;
}

void Runtime::check_queue(const std::string& tenant) {
  const std::scoped_lock lock(mutex_);
  const size_t waiting = current_load().waiting;
  const auto own = waiting_.find(tenant);
  if (waiting < max_queue_ || own == waiting_.end() ||
      static_cast<size_t>(own->second) * waiting_.size() < max_queue_)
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
      job.listener->on_end({.ending = Ending::kCancelled});
    } else {
      if (!job.ahead) ++waiting_[job.tenant];
      inbox_.push_back(std::move(job));
    }
  }
  wake_.notify_one();
}

void Runtime::pin(Pin pin) {
  const std::scoped_lock lock(mutex_);
  errands_.emplace_back([this, own = std::move(pin)] { cache_.pin(own); });
  wake_.notify_one();
}

bool Runtime::erase(const std::vector<Owner>& owners) {
  constexpr std::chrono::seconds kPatience{10};
  const auto left_pool = std::make_shared<std::promise<void>>();
  const std::future<void> has_left_pool = left_pool->get_future();
  {
    const std::scoped_lock lock(mutex_);
    if (stopping_) return false;
    errands_.emplace_back([this, left_pool, &owners] {
      cache_.erase(owners);
      left_pool->set_value();
    });
    wake_.notify_one();
  }
  has_left_pool.wait();
  std::vector<std::future<bool>> answers;
  for (Tier* tier : cache_.tiers()) {
    answers.push_back(tier->erase(owners));
    // Until it answers, a relay may still hand these owners' pages to the tiers after it.
    if (tier->intake() == Intake::kRelay &&
        answers.back().wait_for(kPatience) != std::future_status::ready)
      return false;
  }
  return std::ranges::all_of(answers, [&](std::future<bool>& answer) {
    return answer.wait_for(kPatience) == std::future_status::ready && answer.get();
  });
}

Runtime::Load Runtime::load() {
  const std::scoped_lock lock(mutex_);
  return current_load();
}

Runtime::Load Runtime::current_load() const {
  Load load = load_;
  const size_t arrived = arriving_ + inbox_.size();
  const size_t starting = std::min(arrived, slots_ - std::min(slots_, load.running + load.waiting));
  load.running += starting;
  load.waiting += arrived - starting;
  return load;
}

PageList Runtime::list_pool(std::string suffix, size_t most) {
  const auto list = std::make_shared<std::promise<PageList>>();
  std::future<PageList> answer = list->get_future();
  {
    const std::scoped_lock lock(mutex_);
    if (stopping_) return {};
    errands_.emplace_back([this, list, suffix = std::move(suffix), most] {
      list->set_value(cache_.list(suffix, most));
    });
    wake_.notify_one();
  }
  return answer.get();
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

void Runtime::wake_for_tier() {
  const std::scoped_lock lock(mutex_);
  tier_answered_ = true;
  wake_.notify_one();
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

void Runtime::run(Engine& engine) {
  Scheduler scheduler(engine, cache_, context_, draft_tokens_);
  for (bool computed = false;;) {
    std::unique_lock lock(mutex_);
    publish_load(scheduler);
    const auto has_news = [&] {
      return stopping_ || tier_answered_ || !inbox_.empty() || !errands_.empty();
    };
    if (scheduler.idle()) {
      for (bool prepares = true; prepares && !has_news();) {
        lock.unlock();
        prepares = cache_.prepare_page();
        lock.lock();
      }
      wake_.wait(lock, has_news);
    } else if (!computed) {
      // Neither a job's cancellation nor a tier's deadline wakes the thread.
      wake_.wait_for(lock, std::chrono::milliseconds(20), has_news);
    }
    tier_answered_ = false;
    std::vector<Job> arrived = std::exchange(inbox_, {});
    const std::vector<std::function<void()>> errands = std::exchange(errands_, {});
    arriving_ = arrived.size();
    const bool stopping = stopping_;
    lock.unlock();

    cache_.expire_pins(unix_seconds());
    for (const std::function<void()>& errand : errands) errand();
    for (Job& job : arrived) scheduler.add(std::move(job));
    if (stopping) return;
    computed = scheduler.step();
  }
}

}  // namespace reprise
