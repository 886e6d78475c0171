#pragma once

#include "runtime/task.h"

namespace reprise {

/// The task of a job that has `Job::recompute_ratio`, on an engine that blends. If the cache has
/// enough passages of the prompt, a `Blend` replaces the prefill up to the last of them.
std::unique_ptr<Task> make_blend_task(Job job, Engine& engine, PrefixCache& cache, size_t context);

}  // namespace reprise
