// The vision tower of Idefics3 and SmolVLM, as the file that libmtmd reads. Failures throw Error.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "base/json.h"
#include "base/stable_file.h"
#include "model/import/gguf_writer.h"

namespace reprise {

constexpr const char* kPreprocessorFile = "preprocessor_config.json";

bool has_vision_tower(const Json& config);
/// The configuration of the language model, which for a model without a tower is all of it.
Json text_config(const Json& config);
/// The name that a tensor would have in the language model alone. None if it is the tower's.
std::optional<std::string> text_tensor_name(const std::string& name);

/// `weights` must outlive the writing.
void add_projector(const std::filesystem::path& folder, std::span<const StableFile> weights,
                   GgufWriter& writer);

}  // namespace reprise
