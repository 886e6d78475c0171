#include "model/import/import.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "model/import/architecture.h"
#include "model/import/encoder.h"
#include "model/import/gguf_writer.h"
#include "model/import/safetensors.h"
#include "model/import/vocabulary.h"
#include "model/import/whole_number.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// Raise it when the same sources would import differently, so that they are imported again.
constexpr int kImportVersion = 1;

constexpr const char* kIndex = "model.safetensors.index.json";
constexpr std::array kDescriptions = {
    "config.json",           "generation_config.json", "tokenizer.json",
    "tokenizer_config.json", "chat_template.jinja",    kIndex,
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

// Links are followed, so a hub commit that changes none of these files keeps its import.
std::string fingerprint(const fs::path& folder, std::vector<std::string> files,
                        const std::string& quant) {
  files.insert(files.end(), kDescriptions.begin(), kDescriptions.end());
  std::string facts = fmt::format("{} {}\n", kImportVersion, lowercase(quant));
  for (const std::string& name : files) {
    const fs::path file = folder / name;
    if (fs::exists(file)) facts += file_identity(file) + "\n";
  }
  return sha256_hex(facts).substr(0, 16);
}

bool is_whole(const fs::path& import) {
  try {
    const GgufFile file(import);
    return true;
  } catch (const Error&) {
    return false;
  }
}

template <class Write>
fs::path import_once(const fs::path& folder, fs::path target, Write write) {
  if (is_whole(target)) return target;
  const FileLock lock(target.parent_path() / ".lock");
  if (!is_whole(target)) reading(folder, [&] { write(target); });
  return target;
}

void add_sampling(const Json& generation, GgufWriter& writer) {
  for (const auto& [from, to] :
       {std::pair{"temperature", "temp"}, {"top_p", "top_p"}, {"min_p", "min_p"}}) {
    if (const Json& value = member(generation, from); value.is_number()) {
      writer.set_float(std::string("general.sampling.") + to, value.get<double>());
    }
  }
  if (const Json& top_k = member(generation, "top_k"); top_k.is_number() && top_k >= 0) {
    gguf_set_val_i32(writer.metadata(), "general.sampling.top_k",
                     static_cast<int32_t>(whole_number(top_k, "top_k")));
  }
}

void convert(const fs::path& folder, const std::vector<std::string>& weights,
             const std::string& name, std::optional<ggml_type> type, const fs::path& target) {
  const Json config = read_json_file(folder / "config.json");
  const fs::path generation_file = folder / "generation_config.json";
  const Json generation = fs::exists(generation_file) ? read_json_file(generation_file) : Json();

  GgufWriter writer;
  const Architecture architecture(config);
  architecture.describe(writer);
  writer.set_text("general.name", name);
  add_sampling(generation, writer);
  add_vocabulary(folder, config, generation, writer);

  std::vector<SafetensorsFile> files;
  for (const std::string& file : weights) {
    for (const auto& [tensor_name, tensor] : files.emplace_back(folder / file).tensors()) {
      architecture.add_tensor(tensor_name, tensor, type, writer);
    }
  }
  writer.write(target, "Importing " + name);
}

}  // namespace

bool describes_model(const std::string& file) {
  return std::ranges::find(kDescriptions, file) != kDescriptions.end();
}

std::vector<std::string> importable_weights(const fs::path& folder, const std::string& quant) {
  weight_type(quant);
  return reading(folder, [&]() -> std::vector<std::string> {
    GgufWriter unused;
    Architecture(read_json_file(folder / "config.json")).describe(unused);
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
    return Architecture(read_json_file(folder / "config.json"))
        .footprint(weight_type(quant), kv_type);
  });
}

fs::path import_model(const fs::path& folder, const std::string& name, const std::string& quant,
                      const fs::path& destination) {
  const std::vector<std::string> weights = importable_weights(folder, quant);
  const std::string file = fmt::format("{}{}{}-{}.gguf", name, quant.empty() ? "" : "-",
                                       lowercase(quant), fingerprint(folder, weights, quant));
  return import_once(folder, destination / file, [&](const fs::path& target) {
    convert(folder, weights, name, weight_type(quant), target);
  });
}

fs::path import_encoder(const fs::path& folder, const std::string& name,
                        const fs::path& destination) {
  const std::string file =
      fmt::format("{}-{}.gguf", name, fingerprint(folder, {kEncoderFiles.back()}, "encoder"));
  return import_once(folder, destination / file, [&](const fs::path& target) {
    const SafetensorsFile weights(folder / kEncoderFiles.back());
    GgufWriter writer;
    add_encoder(folder, weights, writer);
    writer.write(target, "Importing " + name);
  });
}

}  // namespace reprise
