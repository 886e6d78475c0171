// ggml and libllama report why a call failed only in their log.
#pragma once

#include <string>

namespace reprise {

/// Sends their log to ours, at debug level, and forgets this thread's earlier errors.
void capture_ggml_log();

/// The first error that they have logged on this thread since, which is the root cause.
std::string first_ggml_error();

}  // namespace reprise
