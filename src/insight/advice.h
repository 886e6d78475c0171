#pragma once

#include <cstddef>

#include "chat/miss.h"

namespace reprise::insight {

/// Completes a miss's advice with the usual fix. The same place has missed `in_a_row` times.
void add_advice(Miss& miss, size_t in_a_row);

}  // namespace reprise::insight
