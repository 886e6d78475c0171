#include "model/locate.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "model/hub.h"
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
  if (quant.empty() && ggufs.size() == 1) return ggufs.front();
  if (has_safetensors(files)) return std::nullopt;
  if (ggufs.empty()) throw Error("{} has no .gguf or .safetensors file", source);
  throw Error("add :QUANT to {} to choose one of its files: {}", source, fmt::join(ggufs, ", "));
}

fs::path locate_in_folder(const fs::path& folder, const std::string& quant,
                          const fs::path& imports) {
  Files files;
  for (const auto& entry : fs::directory_iterator(folder)) files.push_back(entry.path().filename());
  if (const auto gguf = choose_gguf(folder, files, quant)) return folder / *gguf;
  return import_model(folder, fs::canonical(folder).filename(), quant, imports);
}

fs::path locate_on_hub(const std::string& name, const std::string& quant, const fs::path& imports) {
  const HubRepository repository(name, HubSettings::from_environment());
  if (const auto gguf = choose_gguf(name, repository.files(), quant)) {
    fs::path file = repository.fetch(*gguf);
    repository.keep();
    return file;
  }
  for (const std::string& file : repository.files()) {
    if (describes_model(file)) repository.fetch(file);
  }
  // This refuses an unsupported model before its weights are downloaded.
  for (const std::string& file : importable_weights(repository.snapshot(), quant)) {
    repository.fetch(file);
  }
  repository.keep();
  return import_model(repository.snapshot(), fs::path(name).filename(), quant, imports);
}

}  // namespace

fs::path locate_model(const std::string& name, const fs::path& cache_folder) {
  if (fs::is_regular_file(name)) return name;
  const size_t colon = fs::exists(name) ? std::string::npos : name.rfind(':');
  const std::string source = name.substr(0, colon);
  const std::string quant = colon == std::string::npos ? "" : name.substr(colon + 1);
  const fs::path imports = cache_folder / "models";
  if (fs::is_directory(source)) return locate_in_folder(source, quant, imports);
  if (is_hub_name(source)) return locate_on_hub(source, quant, imports);
  throw Error("there is no model at '{}'; give a GGUF file, a folder or a name like owner/repo",
              name);
}

}  // namespace reprise
