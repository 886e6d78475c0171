#pragma once

#include <filesystem>
#include <string>

#include "engine/options.h"
#include "server/access.h"

namespace reprise {

/// A model as a user names it, and where imported models are kept.
struct ModelOptions {
  std::string name;
  std::string cache_dir;

  std::filesystem::path cache_folder() const;
  /// Downloads and imports it if need be.
  std::filesystem::path locate() const;
};

struct ServeOptions {
  ModelOptions model;
  std::string host = "127.0.0.1";
  int port = 8000;
  AccessOptions access;
  std::string engine_name = "auto";
  EngineOptions engine;
  bool no_prefix_cache = false;
};

/// Serves until SIGINT or SIGTERM.
void serve(const ServeOptions& options);

}  // namespace reprise
