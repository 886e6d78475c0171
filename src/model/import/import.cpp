#include "model/import/import.h"

#include <llama.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "model/gguf_file.h"
#include "model/import/architecture.h"
#include "model/import/encoder.h"
#include "model/import/gguf_writer.h"
#include "model/import/projector.h"
#include "model/import/safetensors.h"
#include "model/import/vocabulary.h"
#include "model/import/whole_number.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// Raise it when the same sources would import differently, so that they are imported again.
constexpr int kImportVersion = 2;

constexpr const char* kIndex = "model.safetensors.index.json";
constexpr std::array kDescriptions = {
    "config.json",     "generation_config.json", "tokenizer.json", "tokenizer_config.json",
    kChatTemplateFile, kToolTemplateFile,        kIndex,           kPreprocessorFile,
    kPoolingFile,
};

std::optional<ggml_type> weight_type(const std::string& quant) {
  if (quant.empty()) return std::nullopt;
  for (const ggml_type type :
       {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
    if (lowercase(quant) == ggml_type_name(type)) return type;
  }
  throw Error("cannot import as {}; choose F32, F16, BF16, Q8_0 or Q4_0", quant);
}

// Reports a missing or mistyped field of a model's JSON files as an Error.
template <class Call>
auto reading(const fs::path& folder, Call call) {
  try {
    return call();
  } catch (const Json::exception& error) {
    throw Error("cannot import {}: its JSON files are not as transformers writes them ({})",
                folder.string(), error.what());
  }
}

// The files that an import reads. It is named by their content, so no copy of them, and no hub
// commit that leaves them alone, is imported again.
class ImportSources {
 public:
  ImportSources(const fs::path& folder, const std::vector<std::string>& weights)
      : weight_files_(weights.size()) {
    for (const std::string& name : weights) files_.emplace_back(folder / name);
    for (const char* name : kDescriptions) {
      if (fs::exists(folder / name)) files_.emplace_back(folder / name);
    }
  }

  std::span<const StableFile> weights() const { return std::span(files_).first(weight_files_); }

  std::string fingerprint(const std::string& quant, const fs::path& cache_folder) const {
    std::string facts = fmt::format("{} {}\n", kImportVersion, lowercase(quant));
    for (const StableFile& file : files_)
      facts += fmt::format("{} {}\n", file.path().filename().string(), file.digest(cache_folder));
    return sha256_hex(facts).substr(0, 16);
  }

  void check_unchanged() const {
    for (const StableFile& file : files_) file.check_unchanged();
  }

 private:
  size_t weight_files_;
  std::vector<StableFile> files_;
};

bool is_whole(const fs::path& import) {
  try {
    const GgufFile file(import);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// `fill` describes the model to a writer.
template <class Fill>
fs::path import_once(const fs::path& folder, const ImportSources& sources, const std::string& name,
                     fs::path target, Fill fill) {
  if (is_whole(target)) return target;
  const FileLock lock(target.parent_path() / ".lock");
  if (is_whole(target)) return target;
  GgufWriter writer;
  reading(folder, [&] { fill(writer); });
  writer.write(target, "Importing " + name, [&] { sources.check_unchanged(); });
  return target;
}

void add_sampling(const Json& generation, GgufWriter& writer) {
  for (const auto& [from, to] : {std::pair{"temperature", "temp"},
                                 {"top_p", "top_p"},
                                 {"min_p", "min_p"},
                                 {"repetition_penalty", "penalty_repeat"}}) {
    if (const Json& value = member(generation, from); value.is_number()) {
      writer.set_float(std::string("general.sampling.") + to, value.get<double>());
    }
  }
  if (const Json& top_k = member(generation, "top_k"); top_k.is_number() && top_k >= 0) {
    gguf_set_val_i32(writer.metadata(), "general.sampling.top_k",
                     static_cast<int32_t>(whole_number(top_k, "top_k")));
  }
}

bool pools_last_token(const fs::path& folder, const Json& config) {
  if (!fs::exists(folder / kPoolingFile)) return false;
  const Json pooling = read_json_file(folder / kPoolingFile);
  if (member(config, "model_type") != "qwen3" ||
      (member(pooling, "pooling_mode_lasttoken") != true &&
       member(pooling, "pooling_mode") != "lasttoken"))
    throw Error(
        "cannot import {}: of decoders, only a Qwen3 that pools its last token gives embeddings",
        folder.string());
  return true;
}

void add_decoder(const fs::path& folder, std::span<const StableFile> weights,
                 const std::string& name, std::optional<ggml_type> type, GgufWriter& writer) {
  const Json config = text_config(read_json_file(folder / "config.json"));
  const fs::path generation_file = folder / "generation_config.json";
  const Json generation = fs::exists(generation_file) ? read_json_file(generation_file) : Json();

  const Architecture architecture(config);
  architecture.describe(writer);
  writer.set_text("general.name", name);
  add_sampling(generation, writer);
  const bool embeds = pools_last_token(folder, config);
  if (embeds) writer.set_count("qwen3.pooling_type", LLAMA_POOLING_TYPE_LAST);
  add_vocabulary(folder, config, generation, writer);

  for (const StableFile& file : weights) {
    for (const auto& [tensor_name, tensor] : read_safetensors(file)) {
      // A model that is saved without its head has no prefix on its tensors.
      const bool is_bare =
          embeds && !tensor_name.starts_with("model.") && !tensor_name.starts_with("lm_head.");
      if (const auto own = text_tensor_name(is_bare ? "model." + tensor_name : tensor_name))
        architecture.add_tensor(*own, tensor, type, writer);
    }
  }
}

}  // namespace

bool describes_model(const std::string& file) {
  return std::ranges::find(kDescriptions, file) != kDescriptions.end();
}

std::vector<std::string> importable_weights(const fs::path& folder, const std::string& quant) {
  weight_type(quant);
  return reading(folder, [&]() -> std::vector<std::string> {
    GgufWriter unused;
    Architecture(text_config(read_json_file(folder / "config.json"))).describe(unused);
    if (!fs::exists(folder / kIndex)) return {"model.safetensors"};
    const Json index = read_json_file(folder / kIndex);
    std::set<std::string> shards;
    for (const Json& shard : index.at("weight_map")) {
      shards.insert(fs::path(shard.get<std::string>()).filename());
    }
    return {shards.begin(), shards.end()};
  });
}

Footprint imported_footprint(const fs::path& folder, const std::string& quant, ggml_type kv_type) {
  return reading(folder, [&] {
    return Architecture(text_config(read_json_file(folder / "config.json")))
        .footprint(weight_type(quant), kv_type);
  });
}

fs::path import_model(const fs::path& folder, const std::string& name, const std::string& quant,
                      const fs::path& cache_folder) {
  const ImportSources sources(folder, importable_weights(folder, quant));
  const std::string file = fmt::format("{}{}{}-{}.gguf", name, quant.empty() ? "" : "-",
                                       lowercase(quant), sources.fingerprint(quant, cache_folder));
  return import_once(folder, sources, name, cache_folder / "models" / file,
                     [&](GgufWriter& writer) {
                       add_decoder(folder, sources.weights(), name, weight_type(quant), writer);
                     });
}

std::optional<fs::path> import_projector(const fs::path& folder, const std::string& name,
                                         const fs::path& cache_folder) {
  if (!has_vision_tower(read_json_file(folder / "config.json"))) return std::nullopt;
  const ImportSources sources(folder, importable_weights(folder, ""));
  const std::string file =
      fmt::format("{}-mmproj-{}.gguf", name, sources.fingerprint("mmproj", cache_folder));
  return import_once(folder, sources, name + "'s vision tower", cache_folder / "models" / file,
                     [&](GgufWriter& writer) { add_projector(folder, sources.weights(), writer); });
}

fs::path import_encoder(const fs::path& folder, const std::string& name,
                        const fs::path& cache_folder) {
  const ImportSources sources(folder, {kEncoderFiles.back()});
  const std::string file =
      fmt::format("{}-{}.gguf", name, sources.fingerprint("encoder", cache_folder));
  return import_once(
      folder, sources, name, cache_folder / "models" / file,
      [&](GgufWriter& writer) { add_encoder(folder, sources.weights().front(), writer); });
}

}  // namespace reprise
