// Joins operations on single rows into one launch.
//
// A block fetches all that they read at once, and keeps its row in shared memory until the last has
// run. So a short step waits for memory once, and a long one moves no result that is not needed.
#pragma once

#include <span>
#include <utility>

#include "engine/cuda/device.h"
#include "engine/cuda/params.h"

namespace reprise::cuda {

row::Operation encode(const row::AnyOperation& operation);

/// Takes up to `RowProgram::kMostOperations` beside those that are `Spend`. No choice here changes
/// a result.
std::pair<Launch, RowProgram> plan_rows(const DeviceInfo& device, size_t rows,
                                        std::span<const row::Operation> operations);

}  // namespace reprise::cuda
