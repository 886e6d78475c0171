#pragma once

#include <memory>

#include "engine/arch/spec.h"
#include "engine/engine.h"
#include "engine/layers/backend.h"
#include "engine/options.h"
#include "model/gguf_file.h"

namespace reprise::layers {

/// The model as these options have it run.
arch::ModelSpec spec_for(const GgufFile& file, const EngineOptions& options);

/// The engine that runs `spec` with the weights of `file`, straight over the cache's pages. Throws
/// as a `Loader` does.
std::unique_ptr<Engine> make_decoder(arch::ModelSpec spec, const GgufFile& file,
                                     std::unique_ptr<Backend> backend);

}  // namespace reprise::layers
