#include "model/gguf_file.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "model/ggml_log.h"

namespace reprise {

void TensorView::read_row(size_t index, float* out) const {
  if (type == GGML_TYPE_F32) {
    std::memcpy(out, row(index), columns * sizeof(float));
  } else {
    ggml_get_type_traits(type)->to_float(row(index), out, static_cast<int64_t>(columns));
  }
}

GgufFile::GgufFile(std::filesystem::path path) : path_(std::move(path)), mapping_(path_) {
  if (!mapping_.text().starts_with(GGUF_MAGIC)) {
    throw Error("{} is not a GGUF file; give a .gguf file, a model's folder or its hub name",
                path_.string());
  }
  capture_ggml_log();
  ggml_context* shapes = nullptr;
  metadata_.reset(gguf_init_from_file(path_.c_str(), {.no_alloc = true, .ctx = &shapes}));
  if (!metadata_) {
    throw Error("{} is truncated or damaged ({}); download it again", path_.string(),
                first_ggml_error());
  }
  shapes_.reset(shapes);
  if (number("split.count").value_or(1) > 1) {
    throw Error("{} is one part of a split model; join the parts with llama-gguf-split --merge",
                path_.string());
  }

  size_t end = 0;
  for (int64_t id = 0; id < gguf_get_n_tensors(metadata()); ++id) {
    end = std::max(end, gguf_get_data_offset(metadata()) + gguf_get_tensor_offset(metadata(), id) +
                            gguf_get_tensor_size(metadata(), id));
  }
  if (end > mapping_.bytes().size()) {
    throw Error("{} is truncated: it has {} bytes of {}; download it again", path_.string(),
                mapping_.bytes().size(), end);
  }
}

std::optional<std::string> GgufFile::text(const std::string& key) const {
  const int64_t id = find(key, GGUF_TYPE_STRING);
  if (id < 0) return std::nullopt;
  return gguf_get_val_str(metadata(), id);
}

std::optional<double> GgufFile::number(const std::string& key) const {
  const gguf_context* file = metadata();
  const int64_t id = gguf_find_key(file, key.c_str());
  if (id < 0) return std::nullopt;
  // clang-format off
  switch (gguf_get_kv_type(file, id)) {
    case GGUF_TYPE_BOOL: return gguf_get_val_bool(file, id);
    case GGUF_TYPE_UINT8: return gguf_get_val_u8(file, id);
    case GGUF_TYPE_INT8: return gguf_get_val_i8(file, id);
    case GGUF_TYPE_UINT16: return gguf_get_val_u16(file, id);
    case GGUF_TYPE_INT16: return gguf_get_val_i16(file, id);
    case GGUF_TYPE_UINT32: return gguf_get_val_u32(file, id);
    case GGUF_TYPE_INT32: return gguf_get_val_i32(file, id);
    case GGUF_TYPE_UINT64: return gguf_get_val_u64(file, id);
    case GGUF_TYPE_INT64: return gguf_get_val_i64(file, id);
    case GGUF_TYPE_FLOAT32: return gguf_get_val_f32(file, id);
    case GGUF_TYPE_FLOAT64: return gguf_get_val_f64(file, id);
    default: wrong_type(key);
  }
  // clang-format on
}

std::vector<int32_t> GgufFile::integers(const std::string& key) const {
  const int64_t id = find_array(key, GGUF_TYPE_INT32);
  if (id < 0) return {};
  const auto* first = static_cast<const int32_t*>(gguf_get_arr_data(metadata(), id));
  return {first, first + gguf_get_arr_n(metadata(), id)};
}

std::vector<std::string> GgufFile::texts(const std::string& key) const {
  const int64_t id = find_array(key, GGUF_TYPE_STRING);
  std::vector<std::string> values(id < 0 ? 0 : gguf_get_arr_n(metadata(), id));
  for (size_t i = 0; i < values.size(); ++i) values[i] = gguf_get_arr_str(metadata(), id, i);
  return values;
}

std::optional<TensorView> GgufFile::tensor(const std::string& name) const {
  const int64_t id = gguf_find_tensor(metadata(), name.c_str());
  if (id < 0) return std::nullopt;
  const ggml_tensor* shape = ggml_get_tensor(shapes_.get(), name.c_str());
  if (shape->type != GGML_TYPE_F32 && ggml_get_type_traits(shape->type)->to_float == nullptr) {
    throw Error("{}: tensor {} has the unsupported type {}", path_.string(), name,
                ggml_type_name(shape->type));
  }
  return TensorView{
      .type = shape->type,
      .rows = static_cast<size_t>(ggml_nrows(shape)),
      .columns = static_cast<size_t>(shape->ne[0]),
      .data = mapping_.bytes().data() + gguf_get_data_offset(metadata()) +
              gguf_get_tensor_offset(metadata(), id),
  };
}

std::vector<std::string> GgufFile::tensor_names() const {
  std::vector<std::string> names(static_cast<size_t>(gguf_get_n_tensors(metadata())));
  for (int64_t id = 0; std::string& name : names) name = gguf_get_tensor_name(metadata(), id++);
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
  throw Error("{}: the value of {} has an unsupported type", path_.string(), key);
}

}  // namespace reprise
