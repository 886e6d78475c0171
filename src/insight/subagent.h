// Whether a new conversation is one that another has started.
#pragma once

#include "insight/outline.h"

namespace reprise::insight {

/// Whether `earlier` ends with a call that has the first message of `later` as an argument.
bool delegates_to(Outline earlier, Outline later);

/// Whether `later` has only some of the tools of `earlier`, and lacks its tool for starting agents.
bool has_subagents_tools(Outline earlier, Outline later);

}  // namespace reprise::insight
