#include "model/source.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "model/gguf_choice.h"
#include "model/gguf_file.h"
#include "model/hollow_copy.h"
#include "model/import/encoder.h"
#include "model/import/import.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<std::string>;

bool is_hub_name(const std::string& name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_./").find(static_cast<char>(c)) != std::string_view::npos;
  };
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, is_allowed) &&
         name.front() != '/' && name.front() != '.' && name.back() != '/' &&
         !lowercase(name).ends_with(".gguf");
}

Files files_in(const fs::path& folder) {
  Files files;
  for (const auto& entry : fs::directory_iterator(folder / "."))
    files.push_back(entry.path().filename());
  return files;
}

}  // namespace

ModelSource::ModelSource(std::string name, std::string revision) {
  for (const std::string_view hub : {"https://", "hf://", "hf.co/", "huggingface.co/"}) {
    if (name.starts_with(hub) && !fs::exists(name)) name.erase(0, hub.size());
  }
  if (!revision.empty() && fs::exists(name.substr(0, name.rfind(':'))))
    throw Error("--revision is for a model on the hub, and {} is a local one", name);
  if (fs::is_regular_file(name)) {
    folder_ = fs::path(name).parent_path();
    gguf_ = gguf_parts(fs::path(name).filename());
    return;
  }
  const size_t colon = fs::exists(name) ? std::string::npos : name.rfind(':');
  const std::string source = name.substr(0, colon);
  quant_ = colon == std::string::npos ? "" : name.substr(colon + 1);
  if (quant_ == "latest") quant_.clear();  // Ollama's tag for the usual one.
  if (fs::is_directory(source)) {
    folder_ = source;
    name_ = fs::canonical(folder_).filename();
    if (const auto gguf = choose_gguf(source, files_in(folder_), Listing::kComplete, quant_))
      gguf_ = gguf_parts(*gguf);
  } else if (fs::exists(source)) {
    throw Error("{} is a file, and has its weight type already; leave out :{}", source, quant_);
  } else if (const size_t at = source.find('@'); is_hub_name(source.substr(0, at))) {
    if (revision.empty()) revision = at == std::string::npos ? "main" : source.substr(at + 1);
    *this = on_hub(source.substr(0, at), revision, quant_);
  } else {
    throw Error("there is no model at '{}'; give a GGUF file, a folder or a name like owner/repo",
                name);
  }
}

ModelSource::ModelSource(const std::string& repository, std::string quant, HubRepository hub)
    : name_(fs::path(repository).filename()),
      quant_(std::move(quant)),
      hub_(std::move(hub)),
      folder_(hub_->snapshot()) {
  if (const auto gguf = choose_gguf(repository, hub_->files(), hub_->listing(), quant_))
    gguf_ = gguf_parts(*gguf);
}

// As in huggingface_hub, a cached copy serves at the hub's first failure, and without one the hub
// is asked again.
ModelSource ModelSource::on_hub(const std::string& repository, const std::string& revision,
                                const std::string& quant) {
  const HubSettings settings = HubSettings::from_environment();
  std::optional<ModelSource> cached;
  std::string why_not_cached = "it is not in the cache";
  try {
    if (auto copy = HubRepository::in_cache(repository, revision, settings, quant)) {
      const ModelSource found(repository, quant, *std::move(copy));
      for (const std::string& part : found.gguf_) found.hub_->fetch(part);
      cached = found;
    }
  } catch (const Error& error) {
    why_not_cached = fmt::format("in the cache, {}", error.what());
  }
  if (settings.offline) {
    if (!cached)
      throw Error("HF_HUB_OFFLINE is set, so {} is not looked up; {}", repository, why_not_cached);
    return *cached;
  }

  std::optional<HubRepository> hub;
  try {
    hub = HubRepository::on_hub(repository, revision, settings, cached ? 0 : kHubRetries);
  } catch (const Error& error) {
    if (!cached) throw Error("{}; {}", error.what(), why_not_cached);
    spdlog::warn("using the cached copy of {}: {}", repository, error.what());
    return *cached;
  }
  ModelSource source(repository, quant, *std::move(hub));
  // What another program has downloaded may now turn out not to be the file that is meant.
  if (cached && (cached->hub_->listing() == Listing::kComplete || cached->gguf_ == source.gguf_))
    source.cached_ = std::make_shared<ModelSource>(*std::move(cached));
  return source;
}

fs::path ModelSource::description() const {
  for (const std::string& file : hub_ ? hub_->files() : Files()) {
    if (describes_model(file)) hub_->fetch(file);
  }
  return folder_;
}

Files ModelSource::needed_files() const {
  if (is_gguf()) return gguf_;
  // An unsupported model is refused here, before its weights are downloaded.
  Files files = importable_weights(description(), quant_);
  std::ranges::copy_if(hub_->files(), std::back_inserter(files), describes_model);
  return files;
}

fs::path ModelSource::fetch(const fs::path& cache_folder) const {
  if (!download([&] { return needed_files(); })) return cached_->fetch(cache_folder);
  return is_gguf() ? folder_ / gguf_.front() : import_model(folder_, name_, quant_, cache_folder);
}

std::optional<fs::path> ModelSource::fetch_projector(const fs::path& cache_folder) const {
  if (!download([&] { return needed_files(); })) return cached_->fetch_projector(cache_folder);
  if (!is_gguf()) return import_projector(folder_, name_, cache_folder);
  const auto file = choose_projector(gguf_.front(), hub_ ? hub_->files() : files_in(folder_));
  if (!file) return std::nullopt;
  Files needed = gguf_;
  needed.push_back(*file);
  return download([&] { return needed; }) ? folder_ / *file
                                          : cached_->fetch_projector(cache_folder);
}

bool ModelSource::is_encoder() const {
  if (is_gguf()) return false;
  try {
    if (hub_) hub_->fetch("config.json");
  } catch (const HubUnavailable&) {
    if (!cached_) throw;
    return cached_->is_encoder();
  }
  // The import names the fault of a configuration that cannot be read.
  const Json config = Json::parse(std::ifstream(folder_ / "config.json"), nullptr, false);
  return contains_any(string_in(member(config, "model_type")), {"bert", "mpnet"});
}

Json ModelSource::pooling() const {
  Json settings = Json::object();
  for (const char* name : {kPoolingFile, kSentenceFile}) {
    if (!fs::exists(folder_ / name)) continue;
    const Json file = read_json_file(folder_ / name);
    if (file.is_object()) settings.update(file);
  }
  return settings.empty() && cached_ ? cached_->pooling() : settings;
}

fs::path ModelSource::fetch_encoder(const fs::path& cache_folder) const {
  if (is_gguf() || !quant_.empty())
    throw Error("an encoder is read from safetensors, so name a folder or owner/repo alone");
  const auto needed = [&] {
    Files files(kEncoderFiles.begin(), kEncoderFiles.end());
    for (const char* name : {kPoolingFile, kSentenceFile}) {
      if (std::ranges::count(hub_->files(), name) > 0) files.emplace_back(name);
    }
    return files;
  };
  if (!download(needed)) return cached_->fetch_encoder(cache_folder);
  return import_encoder(folder_, name_, cache_folder);
}

bool ModelSource::download(const std::function<Files()>& needed) const {
  try {
    if (hub_) hub_->keep(quant_, needed());
    return true;
  } catch (const HubUnavailable& error) {
    if (!cached_) throw;
    spdlog::warn("using the cached copy of {}: {}", name_, error.what());
    return false;
  }
}

fs::path ModelSource::write_headers(const fs::path& folder) const {
  for (const std::string& part : gguf_) {
    write_hollow_copy(part, folder / fs::path(part).filename(), [&](size_t size) {
      if (hub_ && !fs::exists(folder_ / part)) return hub_->read_start(part, size);
      return StableFile(folder_ / part).read_start(size);
    });
  }
  return folder / fs::path(gguf_.front()).filename();
}

}  // namespace reprise
