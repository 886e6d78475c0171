#pragma once

#include <ggml-cpp.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/stable_file.h"
#include "model/tensor.h"

namespace reprise {

/// The names of all parts of a split model, given that of any one. Else just that name.
std::vector<std::string> gguf_parts(const std::string& name);

/// How long a GGUF file with this header is.
size_t gguf_file_size(const gguf_context* header);

/// An open GGUF file, with its other parts if it is split. The constructor throws Error unless all
/// of it is there, and a getter throws Error for a key of another type.
class GgufFile {
 public:
  explicit GgufFile(const std::filesystem::path& path);

  /// Of the first part.
  const std::filesystem::path& path() const { return parts_.front().file.path(); }
  const gguf_context* metadata() const { return parts_.front().metadata.get(); }
  /// Both are `StableFile`'s, over all parts. Whoever loads tensors checks before and after.
  void check_unchanged() const;
  std::string digest(const std::filesystem::path& cache_folder) const;

  std::vector<std::string> keys() const;
  std::optional<std::string> text(const std::string& key) const;
  /// Reads any scalar type, `bool` too.
  std::optional<double> number(const std::string& key) const;
  /// Empty where the key is missing. `numbers` reads one number or an array, of any type.
  std::vector<double> numbers(const std::string& key) const;
  std::vector<int32_t> integers(const std::string& key) const;
  std::vector<uint64_t> wide_integers(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;

  /// Valid as long as this file is.
  std::optional<TensorView> tensor(const std::string& name) const;
  std::vector<std::string> tensor_names() const;

 private:
  struct Part {
    explicit Part(const std::filesystem::path& path);

    StableFile file;
    gguf_context_ptr metadata;
    ggml_context_ptr shapes;
  };

  double element(const std::string& key, gguf_type type, const void* data, size_t index) const;
  int64_t find(const std::string& key, gguf_type type) const;
  int64_t find_array(const std::string& key, gguf_type element) const;
  [[noreturn]] void wrong_type(const std::string& key) const;

  std::vector<Part> parts_;
};

/// Whether the file is of a Qwen3 whose state after a text's last token is the text's embedding.
bool embeds_last_token(const GgufFile& file);

}  // namespace reprise
