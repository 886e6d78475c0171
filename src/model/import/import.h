// Turns a transformers model folder into a GGUF file. Every failure throws Error.
#pragma once

#include <ggml.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/footprint.h"

namespace reprise {

/// How sentence-transformers pools a model's tokens, and how many it reads.
constexpr const char* kPoolingFile = "1_Pooling/config.json";
constexpr const char* kSentenceFile = "sentence_bert_config.json";

/// Whether an import reads this file, weights apart.
bool describes_model(const std::string& file);

/// Checks that the model which `folder` describes can be imported, and names its weight files.
/// They need not be there yet.
std::vector<std::string> importable_weights(const std::filesystem::path& folder,
                                            const std::string& quant);

/// What the model that `folder` describes would take once imported. Its weights need not be there.
Footprint imported_footprint(const std::filesystem::path& folder, const std::string& quant,
                             ggml_type kv_type);

/// Returns the imported file in `cache_folder`, and writes it unless these same sources were
/// imported before. `quant` is a weight type, or empty to keep each tensor's own.
std::filesystem::path import_model(const std::filesystem::path& folder, const std::string& name,
                                   const std::string& quant,
                                   const std::filesystem::path& cache_folder);

/// The same for the model's vision tower, if it has one.
std::optional<std::filesystem::path> import_projector(const std::filesystem::path& folder,
                                                      const std::string& name,
                                                      const std::filesystem::path& cache_folder);

/// The same for a model that an `Encoder` runs.
std::filesystem::path import_encoder(const std::filesystem::path& folder, const std::string& name,
                                     const std::filesystem::path& cache_folder);

}  // namespace reprise
