#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "cache/geometry.h"

namespace reprise::disk {

struct Settings {
  std::filesystem::path cache_folder;
  /// The bytes for all models that share the folder.
  size_t budget = 0;
  Geometry geometry;
  /// Names all that a page's bytes depend on, but for its tokens and namespace.
  std::string kv_fingerprint;
  /// The model's name, for people who list the folder.
  std::string model;
  std::string engine;
  /// The budget is the default, and rises with the room on the disk.
  bool budget_grows = false;
};

/// A quarter of `room`, which is the disk's free space and what the tier has there, and at most
/// 20 GiB.
size_t default_budget_of(size_t room);

/// The tier's claim on the disk as it is now.
struct Claim {
  /// With no `budget`, it is the default. The `weight_bytes` that weight files take count as room,
  /// so that writing one does not lower the default and evict pages.
  static Claim of(const std::filesystem::path& cache_folder, std::optional<size_t> budget,
                  size_t weight_bytes);

  size_t budget = 0;
  /// The part of the budget that pages have yet to fill.
  size_t unfilled = 0;
};

}  // namespace reprise::disk
