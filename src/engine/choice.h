#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "engine/engine.h"
#include "engine/options.h"
#include "model/gguf_file.h"

namespace reprise {

struct ChosenEngine {
  std::unique_ptr<Engine> engine;
  /// Why this engine was chosen, as the words after "because".
  std::string reason;
  /// False if the model failed its self-test, and must be served without the cache.
  bool restores = true;
};

/// Whether `choose_engine` would put a model on a GPU, if it can.
bool may_use_gpu(const std::string& name, const EngineOptions& options);

/// `name` is auto, native, cuda or llama. The first time that libllama or the cuda engine runs a
/// file, it is self-tested, and the verdict kept in `cache_folder`. `file` must outlive the engine.
/// Throws Error.
ChosenEngine choose_engine(const GgufFile& file, const std::string& name,
                           const EngineOptions& options, const std::filesystem::path& cache_folder);

}  // namespace reprise
