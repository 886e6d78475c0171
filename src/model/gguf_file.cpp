#include "model/gguf_file.h"

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "model/libllama.h"

namespace reprise {
namespace {

template <class Item>
std::vector<Item> array_at(const gguf_context* metadata, int64_t id) {
  if (id < 0) return {};
  const auto* first = static_cast<const Item*>(gguf_get_arr_data(metadata, id));
  return {first, first + gguf_get_arr_n(metadata, id)};
}

}  // namespace

std::vector<std::string> gguf_parts(const std::string& name) {
  constexpr size_t kSuffix = std::string_view("-00001-of-00002.gguf").size();
  const size_t stem = name.size() - std::min(name.size(), kSuffix);
  size_t part = 0;
  size_t count = 0;
  if (std::sscanf(name.c_str() + stem, "-%5zu-of-%5zu.gguf", &part, &count) != 2 || part > count ||
      part == 0) {
    return {name};
  }
  std::vector<std::string> names(count);
  for (size_t i = 0; i < count; ++i)
    names[i] = fmt::format("{}-{:05}-of-{:05}.gguf", name.substr(0, stem), i + 1, count);
  return names;
}

size_t gguf_file_size(const gguf_context* header) {
  size_t end = 0;
  for (int64_t id = 0; id < gguf_get_n_tensors(header); ++id) {
    end = std::max(end, gguf_get_data_offset(header) + gguf_get_tensor_offset(header, id) +
                            gguf_get_tensor_size(header, id));
  }
  return end;
}

GgufFile::Part::Part(const std::filesystem::path& path) : file(path) {
  if (file.read_start(std::string_view(GGUF_MAGIC).size()) != GGUF_MAGIC) {
    throw Error("{} is not a GGUF file; give a .gguf file, a model's folder or its hub name",
                path.string());
  }
  capture_ggml_log();
  ggml_context* tensors = nullptr;
  metadata.reset(gguf_init_from_file(path.c_str(), {.no_alloc = true, .ctx = &tensors}));
  if (!metadata) {
    throw Error("{} is truncated or damaged ({}); download it again", path.string(),
                first_ggml_error());
  }
  shapes.reset(tensors);
  if (const size_t size = gguf_file_size(metadata.get()); size > file.size()) {
    throw Error("{} is truncated: it has {} bytes of {}; download it again", path.string(),
                file.size(), size);
  }
}

GgufFile::GgufFile(const std::filesystem::path& path) {
  for (const std::string& part : gguf_parts(path)) parts_.emplace_back(part);
  if (const double count = number("split.count").value_or(1);
      count > static_cast<double>(parts_.size())) {
    throw Error("{} is one of {} parts, whose names must end like -00001-of-{:05}.gguf",
                path.string(), count, count);
  }
}

void GgufFile::check_unchanged() const {
  for (const Part& part : parts_) part.file.check_unchanged();
}

std::string GgufFile::digest(const std::filesystem::path& cache_folder) const {
  std::string all;
  for (const Part& part : parts_) all += part.file.digest(cache_folder);
  return all;
}

std::optional<std::string> GgufFile::text(const std::string& key) const {
  const int64_t id = find(key, GGUF_TYPE_STRING);
  if (id < 0) return std::nullopt;
  return gguf_get_val_str(metadata(), id);
}

std::vector<std::string> GgufFile::keys() const {
  std::vector<std::string> names(static_cast<size_t>(gguf_get_n_kv(metadata())));
  for (int64_t id = 0; std::string& name : names) name = gguf_get_key(metadata(), id++);
  return names;
}

double GgufFile::element(const std::string& key, gguf_type type, const void* data,
                         size_t index) const {
  const auto as = [&]<class T>(T /*type*/) {
    return static_cast<double>(static_cast<const T*>(data)[index]);
  };
  // clang-format off
  switch (type) {
    case GGUF_TYPE_BOOL:
    case GGUF_TYPE_UINT8: return as(uint8_t{});
    case GGUF_TYPE_INT8: return as(int8_t{});
    case GGUF_TYPE_UINT16: return as(uint16_t{});
    case GGUF_TYPE_INT16: return as(int16_t{});
    case GGUF_TYPE_UINT32: return as(uint32_t{});
    case GGUF_TYPE_INT32: return as(int32_t{});
    case GGUF_TYPE_UINT64: return as(uint64_t{});
    case GGUF_TYPE_INT64: return as(int64_t{});
    case GGUF_TYPE_FLOAT32: return as(float{});
    case GGUF_TYPE_FLOAT64: return as(double{});
    default: wrong_type(key);
  }
  // clang-format on
}

std::optional<double> GgufFile::number(const std::string& key) const {
  const int64_t id = gguf_find_key(metadata(), key.c_str());
  if (id < 0) return std::nullopt;
  const gguf_type type = gguf_get_kv_type(metadata(), id);
  if (type == GGUF_TYPE_STRING || type == GGUF_TYPE_ARRAY) wrong_type(key);
  return element(key, type, gguf_get_val_data(metadata(), id), 0);
}

std::vector<double> GgufFile::numbers(const std::string& key) const {
  const int64_t id = gguf_find_key(metadata(), key.c_str());
  if (id < 0) return {};
  if (gguf_get_kv_type(metadata(), id) != GGUF_TYPE_ARRAY) return {number(key).value_or(0)};
  const gguf_type type = gguf_get_arr_type(metadata(), id);
  if (type == GGUF_TYPE_STRING) wrong_type(key);
  std::vector<double> values(gguf_get_arr_n(metadata(), id));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = element(key, type, gguf_get_arr_data(metadata(), id), i);
  return values;
}

std::vector<int32_t> GgufFile::integers(const std::string& key) const {
  return array_at<int32_t>(metadata(), find_array(key, GGUF_TYPE_INT32));
}

std::vector<uint64_t> GgufFile::wide_integers(const std::string& key) const {
  return array_at<uint64_t>(metadata(), find_array(key, GGUF_TYPE_UINT64));
}

std::vector<std::string> GgufFile::texts(const std::string& key) const {
  const int64_t id = find_array(key, GGUF_TYPE_STRING);
  std::vector<std::string> values(id < 0 ? 0 : gguf_get_arr_n(metadata(), id));
  for (size_t i = 0; i < values.size(); ++i) values[i] = gguf_get_arr_str(metadata(), id, i);
  return values;
}

std::optional<TensorView> GgufFile::tensor(const std::string& name) const {
  for (const Part& part : parts_) {
    const gguf_context* header = part.metadata.get();
    const int64_t id = gguf_find_tensor(header, name.c_str());
    if (id < 0) continue;
    const ggml_tensor* shape = ggml_get_tensor(part.shapes.get(), name.c_str());
    if (shape->type != GGML_TYPE_F32 && ggml_get_type_traits(shape->type)->to_float == nullptr) {
      throw Error("{}: tensor {} has the unsupported type {}", part.file.path().string(), name,
                  ggml_type_name(shape->type));
    }
    return TensorView{
        .type = shape->type,
        .rows = static_cast<size_t>(ggml_nrows(shape)),
        .columns = static_cast<size_t>(shape->ne[0]),
        .file = &part.file,
        .offset = gguf_get_data_offset(header) + gguf_get_tensor_offset(header, id),
        .part = static_cast<size_t>(&part - parts_.data()),
    };
  }
  return std::nullopt;
}

std::vector<std::string> GgufFile::tensor_names() const {
  std::vector<std::string> names;
  for (const Part& part : parts_) {
    for (int64_t id = 0; id < gguf_get_n_tensors(part.metadata.get()); ++id) {
      names.emplace_back(gguf_get_tensor_name(part.metadata.get(), id));
    }
  }
  return names;
}

int64_t GgufFile::find(const std::string& key, gguf_type type) const {
  const int64_t id = gguf_find_key(metadata(), key.c_str());
  if (id >= 0 && gguf_get_kv_type(metadata(), id) != type) wrong_type(key);
  return id;
}

int64_t GgufFile::find_array(const std::string& key, gguf_type element) const {
  const int64_t id = find(key, GGUF_TYPE_ARRAY);
  if (id >= 0 && gguf_get_arr_type(metadata(), id) != element) wrong_type(key);
  return id;
}

void GgufFile::wrong_type(const std::string& key) const {
  throw Error("{}: the value of {} has an unsupported type", path().string(), key);
}

bool embeds_last_token(const GgufFile& file) {
  return file.number("qwen3.pooling_type") == double{LLAMA_POOLING_TYPE_LAST};
}

}  // namespace reprise
