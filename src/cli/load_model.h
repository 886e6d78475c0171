#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/serve.h"
#include "serving/model_registry.h"

namespace reprise {

/// One of the models on the command line.
struct ModelArgument {
  /// Reads `[NAME,...=]MODEL`.
  static ModelArgument parse(const std::string& text);

  std::string source;
  /// The aliases, or else the name that comes from the source.
  std::vector<std::string> names;
};

struct ChatFiles {
  std::filesystem::path model;
  /// Its vision tower.
  std::optional<std::filesystem::path> projector;
  /// Its draft model.
  std::optional<std::filesystem::path> draft;
};

/// Starts the engine and the cache of the chat model that `options` name, and logs their budgets.
/// Throws Error.
ResidentModel load_chat_model(const ServeOptions& options, const ModelArgument& argument,
                              const ChatFiles& files, Services& services, remote::Valkey* valkey,
                              const std::vector<std::string>& tenants);

/// The same for a decoder that embeds texts of up to `context` tokens.
ResidentModel load_embedding_decoder(const ServeOptions& options, const ModelArgument& argument,
                                     const std::filesystem::path& path, size_t context);

}  // namespace reprise
