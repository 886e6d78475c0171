// Starting libllama, and listening to it: it and ggml report why a call failed only in their log.
#pragma once

#include <llama.h>

#include <filesystem>
#include <functional>
#include <string>

namespace reprise {

/// Captures the log, and loads libllama's back ends if they are plug-ins. For that, the first call
/// leaves the working folder for a moment.
void start_libllama();

/// The shared library, or the program, that holds a function or a static variable.
std::filesystem::path library_of(const void* address);

/// For loading a model into memory of its own. A mapping would show what is written over the file.
llama_model_params params_without_mapping();
/// The same, on no device.
llama_model_params params_without_weights();

/// Sends their log to ours, at debug level, and forgets this thread's earlier errors.
void capture_ggml_log();

/// The first error that they have logged on this thread since, which is the root cause.
std::string first_ggml_error();

/// All that they log on this thread during `call`.
std::string record_ggml_log(const std::function<void()>& call);

}  // namespace reprise
