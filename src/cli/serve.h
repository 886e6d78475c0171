#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

namespace reprise {

/// A model as a user names it, and where imported models are kept.
struct ModelOptions {
  std::string name;
  std::string cache_dir;

  /// Downloads and imports it if need be.
  std::filesystem::path locate() const;
};

struct ServeOptions {
  ModelOptions model;
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string engine = "auto";
  size_t threads = 1;
  std::optional<size_t> context;
  std::optional<size_t> cache_ram;
  bool no_prefix_cache = false;
};

/// Serves until SIGINT or SIGTERM.
void serve(const ServeOptions& options);

}  // namespace reprise
