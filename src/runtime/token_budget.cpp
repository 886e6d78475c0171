#include "runtime/token_budget.h"

#include <algorithm>
#include <vector>

namespace reprise {
namespace {

// One tenant's prefilling tasks, oldest first.
struct Prefills {
  const TenantQueue* tenant = nullptr;
  std::vector<ScheduledTask*> tasks;
  size_t wanted = 0;
};

// The tokens until a task samples, or until one that waits for it can go on.
size_t tokens_to_goal(const ScheduledTask* task) {
  const size_t goal =
      task->followers.empty() ? task->task->tokens().size() : task->followers.begin()->first;
  return goal - task->task->computed();
}

// Half goes to the oldest task, so none starves, and the rest to those nearest their goal, so a
// short prompt does not wait for a long one.
void share_within_tenant(std::vector<ScheduledTask*>& tasks, size_t budget) {
  const auto grant = [&](ScheduledTask& task, size_t most) {
    const size_t tokens = std::min(most, task.task->longest_slice() - task.chunk);
    task.chunk += tokens;
    budget -= tokens;
  };
  grant(*tasks.front(), ceil_div(budget, 2));
  std::ranges::stable_sort(tasks, {}, tokens_to_goal);
  for (ScheduledTask* task : tasks) grant(*task, budget);
}

// The tenants that want least are served first, so what they leave goes to the others.
void share_prefill(std::vector<Prefills>& tenants, size_t budget) {
  std::ranges::stable_sort(tenants, {}, &Prefills::wanted);
  for (size_t takers = tenants.size(); Prefills& tenant : tenants) {
    const size_t part = std::min(tenant.wanted, ceil_div(budget, takers--));
    share_within_tenant(tenant.tasks, part);
    budget -= part;
  }
}

// A step of few tokens waits for memory, so drafts ride along for little. More replies leave less.
void share_drafts(const std::vector<ScheduledTask*>& decoding, size_t draft_tokens) {
  size_t spare = draft_tokens + 1 - std::min(decoding.size(), draft_tokens + 1);
  for (size_t takers = decoding.size(); ScheduledTask* task : decoding) {
    if (spare == 0) return;
    const size_t drafted = task->task->draft(ceil_div(spare, takers--));
    task->chunk += drafted;
    spare -= drafted;
  }
}

}  // namespace

void assign_chunks(std::span<ScheduledTask* const> tasks, const EngineInfo& engine,
                   size_t draft_tokens) {
  std::vector<ScheduledTask*> decoding;
  std::vector<Prefills> tenants;
  for (ScheduledTask* task : tasks) {
    task->chunk = 0;
    if (task->task->restoring()) continue;
    if (task->task->decoding()) {
      task->chunk = 1;
      decoding.push_back(task);
      continue;
    }
    auto tenant = std::ranges::find(tenants, task->tenant, &Prefills::tenant);
    if (tenant == tenants.end()) tenant = tenants.insert(tenant, {task->tenant});
    tenant->tasks.push_back(task);
    tenant->wanted += task->task->longest_slice();
  }
  if (tenants.empty()) return share_drafts(decoding, draft_tokens);

  size_t budget = engine.max_step_tokens - decoding.size();
  if (!decoding.empty() || tasks.front()->task->is_background())
    budget = std::min(budget, engine.efficient_tokens);
  share_prefill(tenants, budget);
  for (size_t rows = Task::kMostScoredTokens; ScheduledTask* task : tasks) {
    if (task->task->is_scoring()) rows -= task->chunk = std::min(task->chunk, rows);
  }
}

}  // namespace reprise
