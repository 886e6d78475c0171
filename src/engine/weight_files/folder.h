// The folder of repacked weights. All of it is safe beside running servers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/weight_files/mapped.h"

namespace reprise::weight_files {

struct Settings {
  std::filesystem::path cache_folder;
  /// For all models that share the folder. If it is not set, only large models get a file, and idle
  /// files stay within half of the room on the disk, and 100 GiB.
  std::optional<size_t> budget;
  /// The room on the disk that pages will still need.
  size_t reserved_bytes = 0;
  /// For people who list the folder.
  std::string model;

  /// Whether weights of this size should have a file at all.
  bool wants(size_t bytes) const;
};

struct Listing {
  std::filesystem::path path;
  /// Nothing while it is written, or if its writer was killed.
  std::optional<std::string> model;
  size_t bytes = 0;
  /// In Unix seconds.
  int64_t last_used = 0;
  bool is_in_use = false;
};

std::filesystem::path folder_in(const std::filesystem::path& cache_folder);

/// Maps the file that holds `content`. If there is none, it evicts idle ones as needed and writes
/// it, or waits for the process that does. Throws an Error that says why there can be none.
std::unique_ptr<Mapped> map(const Settings& settings, const Content& content, size_t threads);

/// The least recently used comes first. Empty if the folder cannot be read.
std::vector<Listing> list(const std::filesystem::path& cache_folder);
size_t total_bytes(const std::filesystem::path& cache_folder);

/// Removes the files that are not in use, and returns their size. Throws Error.
size_t clear(const std::filesystem::path& cache_folder);

}  // namespace reprise::weight_files
