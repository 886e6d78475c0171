#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "engine/layers/backend.h"
#include "model/gguf_file.h"

namespace reprise::layers {

/// Hands a file's tensors to a back end. Throws Error if one is missing, misshapen or unknown.
class Loader {
 public:
  Loader(const GgufFile& file, Backend& backend);

  bool has(const std::string& name) const { return file_.tensor(name).has_value(); }
  void ignore(const std::string& prefix);
  /// If the file has the matrix `fused`, its rows stand in for the `parts`, by name and height.
  void split(const std::string& fused, std::initializer_list<std::pair<std::string, size_t>> parts,
             size_t columns);

  /// `rows` of `size` numbers, one after another.
  VectorId vector(const std::string& name, size_t size, size_t rows = 1);
  float number(const std::string& name);
  std::optional<VectorId> optional_vector(const std::string& name, size_t size);
  VectorId constant(float value, size_t size);
  /// A convolution's weights, from a row of taps for each channel.
  VectorId taps(const std::string& name, size_t channels, size_t count);
  MatrixId matrix(const std::string& name, size_t rows, size_t columns,
                  MatrixKind kind = MatrixKind::kDense);
  /// `name.weight`, with `name.bias` if there is one.
  Linear linear(const std::string& name, size_t rows, size_t columns);
  /// A matrix whose rows are looked up.
  TableId table(const std::string& name, size_t rows, size_t columns);

  /// Working memory. All who name the same role and size get the same.
  Tensor buffer(const std::string& role, size_t columns, BufferRows rows = BufferRows::kTokens);

  /// As `Backend::load`, once every tensor has been asked for.
  size_t load();

 private:
  TensorView tensor(const std::string& name, size_t rows, size_t columns);
  std::vector<float> floats(const std::string& name, size_t rows, size_t columns);

  const GgufFile& file_;
  Backend& backend_;
  std::set<std::string> unused_;
  std::map<std::string, TensorView> parts_;
  std::map<std::pair<std::string, size_t>, Tensor> buffers_;
};

}  // namespace reprise::layers
