// The targets that load a model, or what it is shown.
#include <ggml-cpp.h>

#include <fstream>
#include <map>
#include <stdexcept>

#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "engine/weight_files/folder.h"
#include "fuzz/targets.h"
#include "model/pixels.h"
#include "support/driver.h"
#include "support/gpu.h"
#include "support/tiny_model.h"

namespace reprise::fuzz {
namespace {

namespace fs = std::filesystem;

const std::map<std::string, testing::TinyFile>& sound_models() {
  static const auto files = [] {
    std::map<std::string, testing::TinyFile> files;
    for (const std::string name : testing::kNativeArchitectures) {
      files.try_emplace(
          name, testing::TinyModel{.architecture = name, .has_draft_head = name == "qwen35moe"});
    }
    return files;
  }();
  return files;
}

// The numbers under the architecture's name.
Json settings_of(const GgufFile& file) {
  const std::string prefix = file.text("general.architecture").value_or("") + ".";
  Json settings = Json::object();
  for (const std::string& key : file.keys()) {
    const int64_t index = gguf_find_key(file.metadata(), key.c_str());
    const gguf_type type = gguf_get_kv_type(file.metadata(), index);
    if (!key.starts_with(prefix) || type == GGUF_TYPE_STRING) continue;
    settings[key] = type == GGUF_TYPE_ARRAY ? Json(file.numbers(key)) : Json(*file.number(key));
  }
  return settings;
}

void set_numbers(gguf_context* header, const std::string& key, const Json& value) {
  const int64_t index = gguf_find_key(header, key.c_str());
  const bool is_wide = index >= 0 && gguf_get_kv_type(header, index) == GGUF_TYPE_ARRAY &&
                       gguf_get_arr_type(header, index) == GGUF_TYPE_UINT64;
  gguf_remove_key(header, key.c_str());
  if (value.is_number()) gguf_set_val_f64(header, key.c_str(), value.get<double>());
  if (!value.is_array()) return;
  std::vector<double> numbers;
  std::vector<uint64_t> wide;
  for (const Json& element : value) {
    numbers.push_back(element.is_number() ? element.get<double>() : 0);
    wide.push_back(static_cast<uint64_t>(std::clamp(numbers.back(), 0.0, 1e19)));
  }
  if (is_wide)
    gguf_set_arr_data(header, key.c_str(), GGUF_TYPE_UINT64, wide.data(), wide.size());
  else
    gguf_set_arr_data(header, key.c_str(), GGUF_TYPE_FLOAT64, numbers.data(), numbers.size());
}

void write_with(const fs::path& sound, const Json& settings, const fs::path& path) {
  ggml_context* data = nullptr;
  const gguf_context_ptr read(gguf_init_from_file(sound.c_str(), {false, &data}));
  const ggml_context_ptr tensors(data);
  const gguf_context_ptr header(gguf_init_empty());
  gguf_set_kv(header.get(), read.get());
  const Json before = settings_of(GgufFile(sound));
  for (const auto& [key, value] : before.items()) {
    if (member(settings, key) != value) set_numbers(header.get(), key, member(settings, key));
  }
  for (int64_t index = 0; index < gguf_get_n_tensors(read.get()); ++index)
    gguf_add_tensor(header.get(), ggml_get_tensor(data, gguf_get_tensor_name(read.get(), index)));
  gguf_write_to_file(header.get(), path.c_str(), false);
}

void run_model(std::string_view input) {
  const Json json = parse_json(input);
  const Json& name = member(json, "architecture");
  const auto sound = sound_models().find(name.is_string() ? name.get<std::string>() : "");
  if (sound == sound_models().end()) return;
  const TemporaryFolder folder;
  write_with(sound->second.path(), member(json, "settings"), folder.path() / "model.gguf");
  const GgufFile file(folder.path() / "model.gguf");
  const auto engine = native::make_engine(file, 1);
  testing::Driver driver(*engine, test_tokens(engine->info(), 6));
  driver.run(driver.remaining() / 2);
  driver.save();
  driver.come_back();
  driver.finish();
#ifdef REPRISE_CUDA
  cuda::plan_engine(file, {.gpu_bytes = size_t{8} << 30U}, false);
#endif
}

// Each four bytes give a byte of a weight file a value. Half of the places are in its trailer.
void run_weights(std::string_view input) {
  static const GgufFile file(sound_models().at("qwen35moe").path());
  const auto logits = [](const fs::path& folder) {
    const auto engine = native::make_engine(
        file, EngineOptions{.threads = 1,
                            .weight_files = {{.cache_folder = folder, .budget = SIZE_MAX}}});
    return testing::Driver(*engine, {1, 2, 3}).finish();
  };
  const TemporaryFolder folder;
  const std::vector<float> expected = logits(folder.path());
  const fs::path path = weight_files::list(folder.path()).at(0).path;
  fs::permissions(path, fs::perms::owner_all);
  const size_t size = fs::file_size(path);
  for (; input.size() >= 4; input.remove_prefix(4)) {
    const auto byte = [&](size_t i) -> size_t { return static_cast<uint8_t>(input[i]); };
    const size_t back = ((256 * byte(1)) + byte(2)) * (byte(0) % 2 == 0 ? 1 : byte(0));
    std::fstream(path, std::ios::in | std::ios::out | std::ios::binary)
        .seekp(static_cast<std::streamoff>(size - 1 - (back % size)))
        .put(input[3]);
  }
  if (!same_bits(logits(folder.path()), expected)) throw std::logic_error("weights were misread");
}

void run_image(std::string_view file) {
  std::string text = base64(std::as_bytes(std::span(file)));
  std::erase(text, '=');
  const ImageSize size = ImageSize::read(text);
  if (size_t{size.width} * size.height <= 1U << 22U) decode_pixels(text, size);
}

}  // namespace

Target models() {
  Target target{run_model};
  for (const auto& [name, model] : sound_models()) {
    target.seeds.push_back(
        dump_json({{"architecture", name}, {"settings", settings_of(GgufFile(model.path()))}}));
  }
  return target;
}

Target weights() {
  return {run_weights, {"abcd", std::string("\0\0\x10z", 4)}};
}

Target images() {
  Target target{run_image};
  // Five by three pixels as PNG, GIF, lossless and lossy WebP, and JPEG with EXIF data.
  for (const char* file :
       {"iVBORw0KGgoAAAANSUhEUgAAAAUAAAADCAYAAABbNsX4AAAAHklEQVR4nGM8ISfXwIAGmECExaOH9RiCJ+"
        "TkG5EFAcscBYoFqoL6AAAAAElFTkSuQmCC",
        "R0lGODdhBQADAIEAAMgeHgAA/wAAAAAAACwAAAAABQADAAAICwABCBwYYKBBAAEBADs=",
        "UklGRiIAAABXRUJQVlA4TBYAAAAvBIAAEA8wHoP8j/8H/gcP3vER0f8o",
        "UklGRnQAAABXRUJQVlA4WAoAAAAQAAAABAAAAgAAQUxQSA4AAAABD/DA/"
        "4iI8I6PiP5HAVZQOCBAAAAAsAEAnQEqBQADAAFAJiWwAnS6AAQwAAD+8d6YHUP/0vf8ub+BUOZ446bCewN14t/"
        "+8l9uXZweX/3YL/3YL/WwAA==",
        "/9j/4AAQSkZJRgABAQAAAQABAAD/4QAiRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAD/2wBDAP////////"
        "//////////////////////////////////////////////////////////////////////////////"
        "wAALCAADAAUBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAAAv/EABQQAQAAAAAAAAAAAAAAAAAAAAD/2gAIAQEAAD8AL/"
        "/Z"})
    target.seeds.push_back(from_base64(file));
  return target;
}

}  // namespace reprise::fuzz
