#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/sampling.h"
#include "model/chat_template.h"
#include "model/gguf_file.h"
#include "model/tokenizer.h"

namespace reprise {

/// All of a model but its arithmetic.
struct Model {
  /// `own_template` is the source of one to use instead of the model's own. Throws Error if the
  /// file is damaged, or if that template does not compile.
  explicit Model(const std::filesystem::path& path,
                 const std::optional<std::string>& own_template = std::nullopt);

  GgufFile file;
  Tokenizer tokenizer;
  /// A base model has none.
  std::optional<ChatTemplate> chat_template;
  /// Some models have another for conversations with tools.
  std::optional<ChatTemplate> tool_template;
  /// What its makers recommend, for requests that say nothing else.
  Sampling sampling;
};

}  // namespace reprise
