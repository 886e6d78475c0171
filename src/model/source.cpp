#include "model/source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"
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

bool has_safetensors(const Files& files) {
  return std::ranges::any_of(files, [](const std::string& file) {
    return file.ends_with(".safetensors") && file.find('/') == std::string::npos;
  });
}

// Whether `quant` is the whole tag in the file's name: F16 is not BF16, nor Q4_K Q4_K_M.
bool has_quant(const std::string& file, const std::string& quant) {
  const std::string name = "." + lowercase(fs::path(file).filename().string());
  const std::string tag = lowercase(quant);
  for (size_t at = name.find(tag, 1); at != std::string::npos; at = name.find(tag, at + 1)) {
    const char after = name[at + tag.size()];
    if (std::isalnum(static_cast<unsigned char>(name[at - 1])) == 0 &&
        (after == '.' || after == '-')) {
      return true;
    }
  }
  return false;
}

// Gives nothing where the weights are to be imported from safetensors.
std::optional<std::string> choose_gguf(const std::string& source, const Files& files,
                                       const std::string& quant) {
  Files ggufs;
  std::ranges::copy_if(files, std::back_inserter(ggufs), [](const std::string& file) {
    return lowercase(file).ends_with(".gguf") &&
           lowercase(file).find("mmproj") == std::string::npos;
  });
  std::ranges::sort(ggufs);
  const Files wanted =
      quant.empty() ? Files{"Q8_0", "Q4_0", "BF16", "F16", "Q4_K_M"} : Files{quant};
  for (const std::string& tag : wanted) {
    const auto found =
        std::ranges::find_if(ggufs, [&](auto& file) { return has_quant(file, tag); });
    if (found != ggufs.end()) return *found;
  }
  if (quant.empty() && !ggufs.empty() && gguf_parts(ggufs.front()).size() >= ggufs.size())
    return ggufs.front();
  if (has_safetensors(files)) return std::nullopt;
  if (ggufs.empty()) throw Error("{} has no .gguf or .safetensors file", source);
  throw Error("add :QUANT to {} to choose one of its files: {}", source, fmt::join(ggufs, ", "));
}

}  // namespace

ModelSource::ModelSource(const std::string& name) {
  if (fs::is_regular_file(name)) {
    folder_ = fs::path(name).parent_path();
    gguf_ = gguf_parts(fs::path(name).filename());
    return;
  }
  const size_t colon = fs::exists(name) ? std::string::npos : name.rfind(':');
  const std::string source = name.substr(0, colon);
  quant_ = colon == std::string::npos ? "" : name.substr(colon + 1);
  Files files;
  if (fs::is_directory(source)) {
    folder_ = source;
    name_ = fs::canonical(folder_).filename();
    for (const auto& entry : fs::directory_iterator(folder_))
      files.push_back(entry.path().filename());
  } else if (fs::exists(source)) {
    throw Error("{} is a file, and has its weight type already; leave out :{}", source, quant_);
  } else if (is_hub_name(source)) {
    files = hub_.emplace(source, HubSettings::from_environment()).files();
    folder_ = hub_->snapshot();
    name_ = fs::path(source).filename();
  } else {
    throw Error("there is no model at '{}'; give a GGUF file, a folder or a name like owner/repo",
                name);
  }
  if (const auto gguf = choose_gguf(source, files, quant_)) gguf_ = gguf_parts(*gguf);
}

fs::path ModelSource::description() const {
  for (const std::string& file : hub_ ? hub_->files() : Files()) {
    if (describes_model(file)) hub_->fetch(file);
  }
  return folder_;
}

fs::path ModelSource::fetch(const fs::path& cache_folder) const {
  if (hub_) {
    // An unsupported model is refused here, before its weights are downloaded.
    for (const std::string& file : is_gguf() ? gguf_ : importable_weights(description(), quant_))
      hub_->fetch(file);
    hub_->keep();
  }
  return is_gguf() ? folder_ / gguf_.front()
                   : import_model(folder_, name_, quant_, cache_folder / "models");
}

fs::path ModelSource::fetch_encoder(const fs::path& cache_folder) const {
  if (is_gguf() || !quant_.empty())
    throw Error("an encoder is read from safetensors, so name a folder or owner/repo alone");
  if (hub_) {
    for (const char* file : kEncoderFiles) hub_->fetch(file);
    hub_->keep();
  }
  return import_encoder(folder_, name_, cache_folder / "models");
}

fs::path ModelSource::write_headers(const fs::path& folder) const {
  for (const std::string& part : gguf_) {
    write_hollow_copy(part, folder / fs::path(part).filename(), [&](size_t size) {
      if (hub_ && !fs::exists(folder_ / part)) return hub_->read_start(part, size);
      return std::string(MappedFile(folder_ / part).text().substr(0, size));
    });
  }
  return folder / fs::path(gguf_.front()).filename();
}

}  // namespace reprise
