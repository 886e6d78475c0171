#pragma once

#include <filesystem>

#include "base/json.h"
#include "model/import/gguf_writer.h"

namespace reprise {

/// Where transformers saves a model's chat templates.
constexpr const char* kChatTemplateFile = "chat_template.jinja";
constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

/// Adds the tokenizer and chat template of a transformers folder. `config` and `generation` are
/// its config.json and generation_config.json. Throws Error for a tokenizer that libllama would
/// not reproduce.
void add_vocabulary(const std::filesystem::path& folder, const Json& config, const Json& generation,
                    GgufWriter& writer);

/// The same for the WordPiece tokenizer of a BERT that ignores letter case.
void add_word_pieces(const std::filesystem::path& folder, const Json& config, GgufWriter& writer);

}  // namespace reprise
