#pragma once

#include <filesystem>
#include <optional>

#include "base/sampling.h"
#include "model/chat_template.h"
#include "model/gguf_file.h"
#include "model/tokenizer.h"

namespace reprise {

/// All of a model but its arithmetic.
struct Model {
  /// Throws Error if the file is damaged.
  explicit Model(const std::filesystem::path& path);

  GgufFile file;
  Tokenizer tokenizer;
  /// A base model has none.
  std::optional<ChatTemplate> chat_template;
  /// What its makers recommend, for requests that say nothing else.
  Sampling sampling;
};

}  // namespace reprise
