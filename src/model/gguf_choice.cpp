#include "model/gguf_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "model/gguf_file.h"

namespace reprise {
namespace {

using FileNames = std::vector<std::string>;

constexpr std::array kPreferredQuants = {"Q8_0", "Q4_0", "BF16", "F16", "Q4_K_M"};

// A sidecar is a GGUF file that is published beside a model: a draft model for speculative
// decoding, a vision projector, or the statistics that the model was quantised with.
constexpr std::array kDraftKinds = {"mtp", "eagle3", "dflash", "dspark", "draft"};

// Whether `word` stands in `text` after no letter or digit, and before one of `ends` or the end.
bool has_word(const std::string& text, const std::string& word, std::string_view ends) {
  const std::string padded = lowercase("." + text + ".");
  const std::string wanted = lowercase(word);
  for (size_t at = padded.find(wanted, 1); at != std::string::npos;
       at = padded.find(wanted, at + 1)) {
    if (std::isalnum(static_cast<unsigned char>(padded[at - 1])) == 0 &&
        ends.find(padded[at + wanted.size()]) != std::string_view::npos) {
      return true;
    }
  }
  return false;
}

// F16 is not BF16, nor Q4_K Q4_K_M.
bool has_quant(const std::string& file, const std::string& quant) {
  return has_word(std::filesystem::path(file).filename(), quant, ".-");
}

// llama.cpp's tools start a sidecar's name with its kind, and publishers name its folder so.
bool is_sidecar(const std::string& file) {
  const std::string path = "/" + lowercase(file);
  const auto has = [&](const std::string& text) { return path.find(text) != std::string::npos; };
  const auto leads = [&](const std::string& kind) {
    return has("/" + kind + "-") || has("/" + kind + "/");
  };
  return has("mmproj") || std::ranges::any_of(kDraftKinds, leads) ||
         path.substr(path.rfind('/')).starts_with("/imatrix");
}

// Whole models have these words too, as in `m-Q4_K_M-imatrix.gguf` or `m-MTP-Q8_0.gguf`.
bool may_be_sidecar(const std::string& file) {
  const auto has = [&](const char* word) { return has_word(file, word, ".-_/"); };
  return has("imatrix") || has("eagle") || std::ranges::any_of(kDraftKinds, has);
}

bool has_safetensors(const FileNames& files) {
  return std::ranges::any_of(files, [](const std::string& file) {
    return file.ends_with(".safetensors") && file.find('/') == std::string::npos;
  });
}

bool is_gguf_name(const std::string& file) {
  return lowercase(file).ends_with(".gguf");
}

// What the files of one model have in common: a name without weight type, part or punctuation.
std::string model_stem(const std::string& file) {
  static const std::regex varying(
      R"(mmproj|\bmodel\b|-\d{5}-of-\d{5}|(ud-)?(\b|_)([it]?q\d\w*|b?fp?(16|32)|mxfp4\w*)\b|[^a-z0-9])");
  return std::regex_replace(lowercase(std::filesystem::path(file).stem().string()), varying, "");
}

}  // namespace

std::optional<std::string> choose_gguf(const std::string& source, const FileNames& files,
                                       Listing listing, const std::string& quant) {
  FileNames ggufs;
  std::ranges::copy_if(files, std::back_inserter(ggufs), [](const std::string& file) {
    return is_gguf_name(file) && !is_sidecar(file);
  });
  std::ranges::sort(ggufs);
  const bool is_complete = listing == Listing::kComplete;
  const bool has_plain_model =
      !is_complete || has_safetensors(files) || !std::ranges::all_of(ggufs, may_be_sidecar);
  FileNames models = ggufs;
  if (has_plain_model && !may_be_sidecar(quant)) std::erase_if(models, may_be_sidecar);

  FileNames wanted(kPreferredQuants.begin(), kPreferredQuants.end());
  if (!is_complete) wanted.resize(1);
  if (!quant.empty()) wanted = {quant};
  for (const std::string& tag : wanted) {
    const auto found =
        std::ranges::find_if(models, [&](auto& file) { return has_quant(file, tag); });
    if (found != models.end()) return *found;
  }
  if (is_complete && quant.empty() && !models.empty() &&
      gguf_parts(models.front()).size() >= models.size()) {
    return models.front();
  }
  if (has_safetensors(files) && (is_complete || models.empty() || !quant.empty()))
    return std::nullopt;
  if (ggufs.empty()) throw Error("{} has no .gguf or .safetensors file of a model", source);
  throw Error("add :QUANT, or more of a file's name, to {} to choose among {}", source,
              fmt::join(ggufs, ", "));
}

std::optional<std::string> choose_projector(const std::string& model, const FileNames& files) {
  const std::string stem = model_stem(model);
  const bool is_alone = std::ranges::all_of(files, [&](const std::string& file) {
    return !is_gguf_name(file) || is_sidecar(file) || model_stem(file) == stem;
  });
  FileNames own;
  std::ranges::copy_if(files, std::back_inserter(own), [&](const std::string& file) {
    if (!is_gguf_name(file) || !contains_any(lowercase(file), {"mmproj"})) return false;
    // A folder of its own may leave out the name, or its end, such as "-qat".
    return is_alone ? stem.starts_with(model_stem(file)) : model_stem(file) == stem;
  });
  std::ranges::sort(own);
  for (const char* quant : {"F16", "BF16", "Q8_0"}) {
    const auto found =
        std::ranges::find_if(own, [&](auto& file) { return has_quant(file, quant); });
    if (found != own.end()) return *found;
  }
  return own.empty() ? std::nullopt : std::optional(own.front());
}

}  // namespace reprise
