#pragma once

#include <array>
#include <filesystem>

#include "base/stable_file.h"
#include "model/import/gguf_writer.h"

namespace reprise {

/// All that is read of an encoder's folder.
constexpr std::array kEncoderFiles = {"config.json", "tokenizer.json", "tokenizer_config.json",
                                      "model.safetensors"};

/// Adds a BERT that embeds sentences, or a BERT or RoBERTa that classifies pairs of them, as Q8_0.
/// Tensors keep their names. `weights` must outlive the writing. Throws Error for any other model.
void add_encoder(const std::filesystem::path& folder, const StableFile& weights,
                 GgufWriter& writer);

}  // namespace reprise
