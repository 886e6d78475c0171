#pragma once

#include <ggml-cpp.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace reprise {

/// Collects metadata and tensors, then writes them row by row, in constant memory.
class GgufWriter {
 public:
  /// Fills one row with floats.
  using RowSource = std::function<void(size_t row, float* out)>;
  /// Fills one row as the file stores it.
  using EncodedSource = std::function<void(size_t row, char* out)>;

  gguf_context* metadata() { return metadata_.get(); }
  void set_text(const std::string& key, const std::string& value);
  void set_texts(const std::string& key, const std::vector<std::string>& values);
  void set_count(const std::string& key, size_t value);
  void set_float(const std::string& key, double value);
  void set_flag(const std::string& key, bool value);

  /// `columns` is a multiple of the type's block size. `source` must be valid until `write`.
  /// With `experts`, the rows are those of so many matrices, one after another.
  void add_tensor(const std::string& name, ggml_type type, size_t rows, size_t columns,
                  RowSource source, size_t experts = 1);
  void add_encoded_tensor(const std::string& name, ggml_type type, size_t rows, size_t columns,
                          EncodedSource source, size_t experts = 1);
  /// The kernels of a convolution over red, green and blue. A row is `side` pixels of one colour.
  void add_kernels(const std::string& name, ggml_type type, size_t count, size_t side,
                   RowSource source);

  /// The file appears whole or not at all. `label` names a progress bar, or is empty for none.
  /// `verify` runs once all rows are read, and may throw to keep the file from appearing.
  void write(
      const std::filesystem::path& path, const std::string& label = "",
      const std::function<void()>& verify = [] {}) const;

 private:
  struct Tensor {
    size_t rows;
    size_t row_bytes;
    EncodedSource source;
  };

  /// `shape` starts with the columns.
  void add(const std::string& name, ggml_type type, std::array<size_t, 4> shape,
           EncodedSource source);

  gguf_context_ptr metadata_{gguf_init_empty()};
  std::vector<Tensor> tensors_;
  size_t data_bytes_ = 0;
};

}  // namespace reprise
