#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/gguf_choice.h"
#include "model/hub_retry.h"
#include "model/hub_settings.h"

namespace reprise {

/// One commit of a Hugging Face repository, kept in the cache that huggingface_hub keeps. Every
/// failure throws Error, and HubUnavailable if a later try may succeed.
class HubRepository {
 public:
  /// A branch, tag or commit, as the hub has it now. `retries` is for this call alone.
  static HubRepository on_hub(std::string name, std::string revision, HubSettings settings,
                              size_t retries);

  /// The files that were last kept for `quant`, or else all that the cache has of `revision`.
  /// It never calls the hub.
  static std::optional<HubRepository> in_cache(std::string name, std::string revision,
                                               HubSettings settings, const std::string& quant);

  const std::vector<std::string>& files() const { return files_; }
  Listing listing() const { return listing_; }
  /// The folder in which fetched files stand under their own names.
  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }

  /// Downloads what the cache lacks of a file, and returns its place in the snapshot.
  std::filesystem::path fetch(const std::string& file) const;

  /// A file's first `size` bytes, or all if it has fewer. Keeps nothing.
  std::string read_start(const std::string& file, size_t size) const;

  /// Fetches `files`, and notes that they are what `quant` means when the hub cannot say.
  void keep(const std::string& quant, const std::vector<std::string>& files) const;

 private:
  HubRepository(std::string name, std::string revision, HubSettings settings);

  std::filesystem::path note_of(const std::string& quant) const;
  bool read_note(const std::string& quant);
  bool list_snapshot();
  HttpCall call(const std::string& path) const;
  HttpCall call_for_file(const std::string& file) const;
  HttpReply send(const HttpCall& call, size_t retries) const;
  void download(const HttpCall& source, const std::string& file, size_t size,
                const std::filesystem::path& blob) const;

  std::string name_;
  std::string revision_;
  HubSettings settings_;
  std::filesystem::path folder_;
  std::string commit_;
  std::vector<std::string> files_;
  Listing listing_ = Listing::kComplete;
};

}  // namespace reprise
