#pragma once

#include <array>
#include <filesystem>

#include "model/import/gguf_writer.h"
#include "model/import/safetensors.h"

namespace reprise {

/// All that is read of an encoder's folder.
constexpr std::array kEncoderFiles = {"config.json", "tokenizer.json", "tokenizer_config.json",
                                      "model.safetensors"};

/// Adds a BERT that embeds sentences, or a RoBERTa that classifies pairs of them, as Q8_0. Tensors
/// keep their names. `weights` must outlive the writing. Throws Error for any other model.
void add_encoder(const std::filesystem::path& folder, const SafetensorsFile& weights,
                 GgufWriter& writer);

}  // namespace reprise
