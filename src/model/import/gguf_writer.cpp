#include "model/import/gguf_writer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "model/progress_bar.h"

namespace reprise {
namespace {

GgufWriter::EncodedSource encoding(ggml_type type, size_t columns, GgufWriter::RowSource source) {
  return [type, columns, source = std::move(source)](size_t row, char* out) {
    std::vector<float> values(columns);
    source(row, values.data());
    ggml_quantize_chunk(type, values.data(), out, 0, 1, static_cast<int64_t>(columns), nullptr);
  };
}

}  // namespace

void GgufWriter::set_text(const std::string& key, const std::string& value) {
  gguf_set_val_str(metadata(), key.c_str(), value.c_str());
}

void GgufWriter::set_texts(const std::string& key, const std::vector<std::string>& values) {
  std::vector<const char*> pointers;
  pointers.reserve(values.size());
  for (const std::string& value : values) pointers.push_back(value.c_str());
  gguf_set_arr_str(metadata(), key.c_str(), pointers.data(), pointers.size());
}

void GgufWriter::set_count(const std::string& key, size_t value) {
  gguf_set_val_u32(metadata(), key.c_str(), static_cast<uint32_t>(value));
}

void GgufWriter::set_float(const std::string& key, double value) {
  gguf_set_val_f32(metadata(), key.c_str(), static_cast<float>(value));
}

void GgufWriter::set_flag(const std::string& key, bool value) {
  gguf_set_val_bool(metadata(), key.c_str(), value);
}

void GgufWriter::add_tensor(const std::string& name, ggml_type type, size_t rows, size_t columns,
                            RowSource source, size_t experts) {
  add_encoded_tensor(name, type, rows, columns, encoding(type, columns, std::move(source)),
                     experts);
}

void GgufWriter::add_encoded_tensor(const std::string& name, ggml_type type, size_t rows,
                                    size_t columns, EncodedSource source, size_t experts) {
  add(name, type, {columns, rows / experts, experts, 1}, std::move(source));
}

void GgufWriter::add_kernels(const std::string& name, ggml_type type, size_t count, size_t side,
                             RowSource source) {
  add(name, type, {side, side, 3, count}, encoding(type, side, std::move(source)));
}

void GgufWriter::add(const std::string& name, ggml_type type, std::array<size_t, 4> shape,
                     EncodedSource source) {
  if (gguf_find_tensor(metadata(), name.c_str()) >= 0) throw Error("tensor {} comes twice", name);
  const ggml_context_ptr context(ggml_init({.mem_size = ggml_tensor_overhead(), .no_alloc = true}));
  std::array<int64_t, 4> extents{};
  std::ranges::copy(shape, extents.begin());
  ggml_tensor* tensor = ggml_new_tensor(context.get(), type, extents.size(), extents.data());
  gguf_add_tensor(metadata(), ggml_set_name(tensor, name.c_str()));
  tensors_.push_back(
      {shape[1] * shape[2] * shape[3], ggml_row_size(type, extents[0]), std::move(source)});
  data_bytes_ += GGML_PAD(ggml_nbytes(tensor), GGUF_DEFAULT_ALIGNMENT);
}

void GgufWriter::write(const std::filesystem::path& path, const std::string& label,
                       const std::function<void()>& verify) const {
  std::string header(gguf_get_meta_size(metadata_.get()), '\0');
  gguf_get_meta_data(metadata_.get(), header.data());
  PendingFile file(path.string() + ".incomplete");
  file.clear();
  file.append(header);

  ProgressBar progress(label, header.size() + data_bytes_);
  for (const Tensor& tensor : tensors_) {
    constexpr size_t kRowsAtOnce = 256;
    std::string encoded;
    for (size_t first = 0; first < tensor.rows; first += kRowsAtOnce) {
      const size_t rows = std::min(kRowsAtOnce, tensor.rows - first);
      encoded.resize(rows * tensor.row_bytes);
      for (size_t i = 0; i < rows; ++i) tensor.source(first + i, &encoded[i * tensor.row_bytes]);
      file.append(encoded);
    }
    file.append(std::string(GGML_PAD(file.size(), GGUF_DEFAULT_ALIGNMENT) - file.size(), '\0'));
    if (!label.empty()) progress.show(file.size());
  }
  verify();
  file.commit(path);
}

}  // namespace reprise
