#pragma once

#include <cstddef>
#include <span>

#include "engine/engine.h"
#include "runtime/scheduled_task.h"

namespace reprise {

/// Shares the tokens of one step among the active tasks, given oldest first, by setting their
/// `chunk`.
///
/// Each decoding task gets its token, and beside them the prefill is kept short. Tenants get equal
/// parts of the prefill. With no prefill, `speculator` adds draft tokens.
void assign_chunks(std::span<ScheduledTask* const> tasks, const EngineInfo& engine,
                   draft::Speculator& speculator);

}  // namespace reprise
