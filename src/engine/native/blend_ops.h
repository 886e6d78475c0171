// The CPU's arithmetic for non-prefix reuse.
#pragma once

#include <span>

#include "engine/arch/rope.h"
#include "engine/native/kernels.h"
#include "engine/native/thread_pool.h"

namespace reprise::native {

/// As `BlendOps::move`. Values do not depend on their position, and keys only by a rotation.
void move_state(PagePlace from, PagePlace to, size_t count, const KvGroup& layout,
                std::span<const arch::Rope* const> ropes, const Kernels& kernels, ThreadPool& pool);

/// The squared distance of a token's `values`, for all KV heads, from those in its page.
float deviation(const float* values, const PagePlace& place, size_t layer, const KvGroup& layout,
                const Kernels& kernels);

}  // namespace reprise::native
