#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/listening.h"
#include "engine/options.h"

namespace reprise {

/// A model as a user names it, and the cache folder.
struct ModelOptions {
  std::string name;
  std::string revision;
  std::string cache_dir;

  std::filesystem::path cache_folder() const;
  /// The model's file, which is downloaded and imported if need be.
  std::filesystem::path locate() const;
};

struct VisionOptions {
  /// The path of the vision tower's file, or empty for the one that comes with the model.
  std::string projector;
  bool is_off = false;
  size_t min_tokens = 0;
  size_t max_tokens = 0;
  /// Those that images may be fetched from.
  std::vector<std::string> hosts;
};

struct ServeOptions {
  /// Each is `[NAME,...=]MODEL`.
  std::vector<std::string> models;
  /// Its name is that of the model that is being loaded.
  ModelOptions model;
  /// For all models' weights and caches.
  std::optional<size_t> memory;
  /// Of the chat models.
  std::optional<size_t> most_loaded;
  /// Empty for a name that comes from the model's.
  std::string served_name;
  std::vector<std::string> aliases;
  /// For `read_defaults`.
  Json defaults = Json::object();
  ListenOptions listening;
  bool public_load = false;
  bool allow_bare_router = false;
  std::string engine_name = "auto";
  EngineOptions engine;
  VisionOptions vision;
  /// A small model that drafts tokens, named as the served one is, or empty.
  std::string draft_model;
  std::optional<size_t> disk_bytes;
  std::optional<size_t> weight_file_bytes;
  /// What each tenant may pin.
  std::optional<size_t> pin_bytes;
  size_t most_waiting = 512;
  bool no_prefix_cache = false;
  /// Valkey's URL, or empty.
  std::string remote;
  /// The path of a Jinja file that replaces the model's template, or empty.
  std::string chat_template;
  /// The Unix seconds that a template reads instead of the clock.
  std::optional<int64_t> template_time;
};

/// Serves until a signal stops it.
void serve(const ServeOptions& options);

}  // namespace reprise
