#pragma once

#include <cstddef>
#include <memory>

#include "base/machine.h"
#include "engine/layers/backend.h"
#include "engine/native/kernels.h"
#include "engine/native/weights.h"

namespace reprise::native {

/// A back end for steps of up to `most_tokens`, with the kernels of `weights`, which are empty.
std::unique_ptr<layers::Backend> make_backend(const KvLayout& layout, size_t most_tokens,
                                              size_t threads, Weights weights,
                                              size_t memory = usable_memory());

}  // namespace reprise::native
