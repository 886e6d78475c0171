// State that is used at another position than it was computed for.
#pragma once

#include "engine/native/config.h"
#include "engine/native/rope.h"
#include "engine/native/thread_pool.h"

namespace reprise::native {

/// As `Engine::move`. Values do not depend on their position, and keys only by a rotation.
void move_state(PagePlace from, PagePlace to, size_t count, const Config& config, const Rope& rope,
                const Kernels& kernels, ThreadPool& pool);

/// The squared distance of a token's `values`, for all KV heads, from those in its page.
float deviation(const float* values, const PagePlace& place, size_t layer, const Config& config);

}  // namespace reprise::native
