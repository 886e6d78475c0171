#pragma once

#include <cstddef>
#include <functional>

namespace reprise {

/// Calls `body(task, thread)` for each task below `tasks`, started in order, on up to `threads`
/// threads that include the caller's. For long tasks that may block or throw: after an exception no
/// further task starts, and the caller gets it once all threads have ended.
void parallel_for(size_t tasks, size_t threads,
                  const std::function<void(size_t task, size_t thread)>& body);

}  // namespace reprise
