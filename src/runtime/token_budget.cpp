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

// A chunk that would end within a tile that is not causal ends before it. Of the tasks that then
// have none, the oldest gets its whole tile, and other prompts make way as far as `room` demands.
void keep_tiles_whole(std::span<ScheduledTask* const> tasks, size_t room) {
  ScheduledTask* whole = nullptr;
  for (ScheduledTask* task : tasks) {
    if (task->chunk == 0 || task->task->decoding()) continue;
    const size_t computed = task->task->computed();
    const auto tile = task->task->images().tile_across(computed + task->chunk);
    if (!tile) continue;
    task->chunk = tile->first - std::min(tile->first, computed);
    if (task->chunk > 0 || whole != nullptr) continue;
    whole = task;
    room -= task->chunk = tile->second - computed;
  }
  for (ScheduledTask* task : whole != nullptr ? tasks : tasks.first(0)) {
    if (task == whole || task->chunk == 0 || task->task->decoding()) continue;
    if (task->chunk > room) task->chunk = 0;
    room -= task->chunk;
  }
}

void share_drafts(const std::vector<ScheduledTask*>& decoding, draft::Speculator& speculator) {
  std::vector<draft::Speculator::Reply> replies;
  for (ScheduledTask* task : decoding) {
    if (!task->drafts) task->drafts = std::make_unique<draft::ReplyState>();
    replies.push_back({task->task.get(), task->drafts.get()});
  }
  speculator.plan(replies);
  for (ScheduledTask* task : decoding) task->chunk += task->task->draft_size();
}

}  // namespace

void assign_chunks(std::span<ScheduledTask* const> tasks, const EngineInfo& engine,
                   draft::Speculator& speculator) {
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
    if (task->task->longest_slice() == 0) continue;
    auto tenant = std::ranges::find(tenants, task->tenant, &Prefills::tenant);
    if (tenant == tenants.end()) tenant = tenants.insert(tenant, {task->tenant});
    tenant->tasks.push_back(task);
    tenant->wanted += task->task->longest_slice();
  }
  if (tenants.empty()) return share_drafts(decoding, speculator);

  size_t budget = engine.max_step_tokens - decoding.size();
  if (!decoding.empty() || tasks.front()->task->is_background())
    budget = std::min(budget, engine.efficient_tokens);
  share_prefill(tenants, budget);
  keep_tiles_whole(tasks, engine.max_step_tokens - decoding.size());
  for (size_t rows = Task::kMostScoredTokens; ScheduledTask* task : tasks) {
    if (task->task->is_scoring()) rows -= task->chunk = std::min(task->chunk, rows);
  }
}

}  // namespace reprise
