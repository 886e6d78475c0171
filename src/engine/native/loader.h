#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "engine/native/matrix.h"
#include "model/gguf_file.h"

namespace reprise::native {

struct Linear {
  Matrix matrix;
  std::vector<float> bias;  ///< Empty if there is none.

  void add_bias(float* target) const { add(target, bias.data(), bias.size()); }
};

/// Where a model's matrices lie. `bytes` counts its tables too.
struct Packed {
  Mapping memory;
  size_t bytes = 0;
  bool any_quantized = false;
};

/// Checks all of a file's tensors first, so that a bad file is refused before any time goes into
/// packing. Throws Error if one is missing, misshapen or unknown, or they cannot fit in memory.
class Loader {
 public:
  Loader(const GgufFile& file, const Kernels& kernels);

  bool has(const std::string& name) const { return file_.tensor(name).has_value(); }
  std::vector<float> vector(const std::string& name, size_t size);
  std::vector<float> optional_vector(const std::string& name, size_t size);

  /// `target` must stay where it is until `pack`.
  void matrix(Matrix& target, const std::string& name, size_t rows, size_t columns);
  void linear(Linear& target, const std::string& name, size_t rows, size_t columns);
  /// A matrix whose rows are looked up, and so is not repacked.
  void table(LoadedTensor& target, const std::string& name, size_t rows, size_t columns);

  Packed pack(ThreadPool& pool) const;

 private:
  TensorView tensor(const std::string& name, size_t rows, size_t columns);

  const GgufFile& file_;
  const Kernels& kernels_;
  std::set<std::string> unused_;
  std::vector<std::pair<Matrix*, TensorView>> planned_;
  std::vector<std::pair<LoadedTensor*, TensorView>> tables_;
};

}  // namespace reprise::native
