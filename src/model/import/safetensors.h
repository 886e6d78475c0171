#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "model/gguf_file.h"

namespace reprise {

/// An open safetensors file of F32, F16 or BF16 tensors. Throws Error for any other.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// The views stay valid when this object moves.
  const std::vector<std::pair<std::string, TensorView>>& tensors() const { return tensors_; }

 private:
  MappedFile mapping_;
  std::vector<std::pair<std::string, TensorView>> tensors_;
};

}  // namespace reprise
