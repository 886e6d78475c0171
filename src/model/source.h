#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/hub.h"

namespace reprise {

/// What a user calls a model: a GGUF file, `folder[:quant]` or
/// `[hf.co/]owner/repo[@revision][:quant]`. Every failure throws Error.
class ModelSource {
 public:
  /// A `revision` is as one in the name.
  explicit ModelSource(std::string name, std::string revision = "");

  /// Otherwise it is safetensors.
  bool is_gguf() const { return !gguf_.empty(); }
  const std::string& quant() const { return quant_; }

  /// Its GGUF file. Downloads it, and imports safetensors into `cache_folder`, where that has not
  /// been done yet.
  std::filesystem::path fetch(const std::filesystem::path& cache_folder) const;

  /// After `fetch`, the same for the file of its vision tower, if it has one.
  std::optional<std::filesystem::path> fetch_projector(
      const std::filesystem::path& cache_folder) const;

  /// Whether it is a BERT or the like, in safetensors.
  bool is_encoder() const;
  /// After `fetch_encoder`: the settings by which sentence-transformers cuts and pools its tokens.
  Json pooling() const;
  /// As `fetch`, for a model that an `Encoder` runs.
  std::filesystem::path fetch_encoder(const std::filesystem::path& cache_folder) const;

  /// For GGUF: writes a copy without weights into `folder`, and returns it. Reads headers only.
  std::filesystem::path write_headers(const std::filesystem::path& folder) const;
  /// For safetensors: the folder with config.json and the like. Downloads no weights.
  std::filesystem::path description() const;

 private:
  ModelSource(const std::string& repository, std::string quant, HubRepository hub);

  static ModelSource on_hub(const std::string& repository, const std::string& revision,
                            const std::string& quant);
  /// Of a model on the hub, without a vision tower that has a file of its own.
  std::vector<std::string> needed_files() const;
  /// Downloads the files that `needed` names. False if the hub fails and `cached_` is to serve.
  bool download(const std::function<std::vector<std::string>()>& needed) const;

  std::string name_;
  std::string quant_;
  std::optional<HubRepository> hub_;
  std::filesystem::path folder_;
  std::vector<std::string> gguf_;              // Its parts, within the folder.
  std::shared_ptr<const ModelSource> cached_;  // What the name means without the hub.
};

}  // namespace reprise
