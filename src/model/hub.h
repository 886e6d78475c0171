#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/http_client.h"
#include "model/hub_settings.h"

namespace reprise {

/// The main branch of a Hugging Face repository, kept in the cache that huggingface_hub keeps.
/// Every failure throws Error.
class HubRepository {
 public:
  /// Asks the hub for its files. Where the hub cannot say, makes do with those in the cache.
  HubRepository(std::string name, HubSettings settings);

  const std::vector<std::string>& files() const { return files_; }
  /// The folder in which fetched files stand under their own names.
  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }

  /// Downloads what the cache lacks of a file, and returns its place in the snapshot.
  std::filesystem::path fetch(const std::string& file) const;

  /// A file's first `size` bytes, or all if it has fewer. Keeps nothing.
  std::string read_start(const std::string& file, size_t size) const;

  /// Makes this snapshot the one to use offline. Call it once all that is needed is fetched.
  void keep() const;

 private:
  void list_on_hub();
  bool list_in_cache();
  HttpCall call(const std::string& path) const;
  void check(const HttpReply& reply) const;
  void download(const HttpCall& source, const std::string& file, size_t size,
                const std::filesystem::path& blob) const;

  std::string name_;
  HubSettings settings_;
  std::filesystem::path folder_;
  std::string commit_;
  std::vector<std::string> files_;
};

}  // namespace reprise
