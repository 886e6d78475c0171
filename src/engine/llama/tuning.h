#pragma once

#include <ggml-backend.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace reprise::llama {

/// How long a finished sequence keeps its cells, if the context has room. A request that runs alone
/// must get the bits that it would in an empty context.
enum class KeepIdle : uint8_t {
  /// Attention pays for every cell up to the last in use.
  kUntilAnotherRuns,
  /// Attention skips others' cells, but its rounding depends on where the sequence's own lie.
  kUntilOneStartsAlone,
  /// Attention reads a list of the sequence's cells, so only their order matters.
  kAlways,
};

/// What suits the back end that a context runs on.
struct Tuning {
  /// `backend` is ggml's name for the GPUs', or empty on a CPU. `log` is what libllama wrote while
  /// it made the context.
  static Tuning choose(std::string_view backend, std::string_view log, ggml_type kv_type,
                       size_t threads);

  KeepIdle keep_idle = KeepIdle::kUntilAnotherRuns;
  /// If not zero, state moves in bulk, and so many threads copy it to and from its pages.
  size_t copy_threads = 0;
  /// A transfer has room for a step, or for so many bytes if that is more.
  size_t transfer_bytes = size_t{32} << 20U;
  /// The back end copies scattered cells sooner through memory that is not pinned.
  bool gathers_unpinned = false;
};

}  // namespace reprise::llama
