#pragma once

#include <ggml-cpp.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"

namespace reprise {

/// A matrix, or a vector as one row, in a mapped file.
struct TensorView {
  ggml_type type = GGML_TYPE_F32;
  size_t rows = 0;
  size_t columns = 0;
  const std::byte* data = nullptr;

  const std::byte* row(size_t index) const {
    return data + (index * ggml_row_size(type, static_cast<int64_t>(columns)));
  }

  /// Decodes a row of any type into `columns` floats.
  void read_row(size_t index, float* out) const;
};

/// An open GGUF file. The constructor throws Error unless all of the file is there, and a getter
/// throws Error for a key of another type.
class GgufFile {
 public:
  explicit GgufFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const gguf_context* metadata() const { return metadata_.get(); }
  const MappedFile& mapping() const { return mapping_; }

  std::optional<std::string> text(const std::string& key) const;
  /// Reads any scalar type, `bool` too.
  std::optional<double> number(const std::string& key) const;
  /// Empty where the key is missing.
  std::vector<int32_t> integers(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;

  /// Valid as long as this file is.
  std::optional<TensorView> tensor(const std::string& name) const;
  std::vector<std::string> tensor_names() const;

 private:
  int64_t find(const std::string& key, gguf_type type) const;
  int64_t find_array(const std::string& key, gguf_type element) const;
  [[noreturn]] void wrong_type(const std::string& key) const;

  std::filesystem::path path_;
  MappedFile mapping_;
  gguf_context_ptr metadata_;
  ggml_context_ptr shapes_;
};

}  // namespace reprise
