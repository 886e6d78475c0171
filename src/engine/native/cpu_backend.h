#pragma once

#include <cstddef>
#include <memory>

#include "engine/layers/backend.h"
#include "engine/native/kernels.h"
#include "engine/native/kv_layout.h"

namespace reprise::native {

/// A back end for steps of up to `most_tokens`.
std::unique_ptr<layers::Backend> make_backend(const KvLayout& layout, size_t most_tokens,
                                              size_t threads, const Kernels& kernels);

}  // namespace reprise::native
