#include "runtime/waiting_queue.h"

#include <algorithm>

namespace reprise {

ScheduledTask& WaitingQueue::next_of(const TenantQueue& tenant) {
  const auto& [arrival, oldest] = *tenant.by_arrival.begin();
  const bool is_overtaken =
      tenant.overtakers.size() == kMaxOvertakes && *tenant.overtakers.begin() > arrival;
  return is_overtaken ? *oldest : **tenant.by_rank.begin();
}

void WaitingQueue::add(ScheduledTask& task, const std::string& tenant) {
  task.tenant = &tenants_.try_emplace(tenant, TenantQueue{.name = tenant}).first->second;
  ++task.tenant->jobs;
  ++size_;
  tokens_ += task.task->tokens().size();
  if (task.request != nullptr) {
    RequestJobs& request = requests_[task.request];
    if (request.unblocked == request_slots_) {
      task.state = ScheduledTask::State::kHeldBack;
      request.held_back.emplace(task.arrival, &task);
      return;
    }
    ++request.unblocked;
  }
  make_ready(task, cached_tokens(task));
}

void WaitingQueue::take(ScheduledTask& task) {
  remove_from_ready(task);
  subtract_waiting(task);
  task.state = ScheduledTask::State::kActive;
  std::set<uint64_t>& overtakers = task.tenant->overtakers;
  overtakers.insert(task.arrival);
  if (overtakers.size() > kMaxOvertakes) overtakers.erase(overtakers.begin());
  send_to_back(*task.tenant);
}

void WaitingQueue::put_back(ScheduledTask& task) {
  leave_slot(task);
  ++size_;
  tokens_ += task.task->tokens().size();
  ++changes_[task.tenant->name];
  make_ready(task, cached_tokens(task));
}

void WaitingQueue::remove(ScheduledTask& task) {
  using State = ScheduledTask::State;
  if (task.state == State::kReady) remove_from_ready(task);
  if (task.state == State::kFollowing) task.leader->followers.erase(task.follower_entry);
  if (task.state == State::kActive) {
    leave_slot(task);
  } else {
    subtract_waiting(task);
  }
  if (task.request != nullptr) leave_request(task);
  if (--task.tenant->jobs == 0) tenants_.erase(tenants_.find(task.tenant->name));
}

void WaitingQueue::follow(ScheduledTask& task, ScheduledTask& leader, size_t position) {
  remove_from_ready(task);
  task.state = ScheduledTask::State::kFollowing;
  task.leader = &leader;
  task.follower_entry = leader.followers.emplace(position, &task);
}

// A follower is ranked by what it was promised, so that waking many reads no prompt.
void WaitingQueue::wake_followers(ScheduledTask& leader, size_t position) {
  ScheduledTask::Followers& followers = leader.followers;
  while (!followers.empty() && followers.begin()->first <= position) {
    make_ready(*followers.begin()->second, followers.begin()->first);
    followers.erase(followers.begin());
  }
}

void WaitingQueue::set_rank(ScheduledTask& task, size_t cached_tokens) {
  task.tenant->by_rank.erase(&task);
  task.rank = cached_tokens;
  task.tenant->by_rank.insert(&task);
}

void WaitingQueue::refresh_ranks() {
  constexpr size_t kEachStep = 4;
  for (size_t count = std::min(kEachStep, ready_.size()); count > 0; --count) {
    const auto next = ready_.upper_bound(last_refreshed_);
    ScheduledTask& task = *(next == ready_.end() ? ready_.begin() : next)->second;
    set_rank(task, cached_tokens(task));
    last_refreshed_ = task.arrival;
  }
}

size_t WaitingQueue::cached_tokens(const ScheduledTask& task) const {
  return cache_.match(task.task->reusable()).tokens;
}

void WaitingQueue::make_ready(ScheduledTask& task, size_t rank) {
  TenantQueue& tenant = *task.tenant;
  if (tenant.by_arrival.empty()) {
    tenant.place = line_.insert(line_.end(), &tenant);
    tenant.since = work_;
  }
  task.state = ScheduledTask::State::kReady;
  task.rank = rank;
  tenant.by_arrival.emplace(task.arrival, &task);
  tenant.by_rank.insert(&task);
  ready_.emplace(task.arrival, &task);
}

// Undoes `make_ready`.
void WaitingQueue::remove_from_ready(ScheduledTask& task) {
  TenantQueue& tenant = *task.tenant;
  tenant.by_arrival.erase(task.arrival);
  tenant.by_rank.erase(&task);
  ready_.erase(task.arrival);
  if (tenant.by_arrival.empty()) line_.erase(tenant.place);
}

void WaitingQueue::leave_slot(ScheduledTask& task) {
  wake_followers(task, SIZE_MAX);
  send_to_back(*task.tenant);
}

void WaitingQueue::leave_request(const ScheduledTask& task) {
  RequestJobs& request = requests_.at(task.request);
  if (task.state == ScheduledTask::State::kHeldBack) {
    request.held_back.erase(task.arrival);
  } else if (!request.held_back.empty()) {
    ScheduledTask& next = *request.held_back.extract(request.held_back.begin()).mapped();
    make_ready(next, cached_tokens(next));
  } else if (--request.unblocked == 0) {
    requests_.erase(task.request);
  }
}

void WaitingQueue::send_to_back(TenantQueue& tenant) {
  if (tenant.by_arrival.empty()) return;
  line_.splice(line_.end(), line_, tenant.place);
  tenant.since = work_;
}

void WaitingQueue::subtract_waiting(const ScheduledTask& task) {
  --size_;
  tokens_ -= task.task->tokens().size();
  --changes_[task.tenant->name];
}

}  // namespace reprise
