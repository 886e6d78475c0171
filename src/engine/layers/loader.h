#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/layers/backend.h"
#include "model/gguf_file.h"

namespace reprise::layers {

/// Hands a file's tensors to a back end. Throws Error if one is missing, misshapen or unknown.
class Loader {
 public:
  Loader(const GgufFile& file, Backend& backend);

  bool has(const std::string& name) const { return file_.tensor(name).has_value(); }
  size_t rows_of(const std::string& name) const;
  void ignore(const std::string& prefix);
  /// If the file has the matrix `fused`, its rows stand in for the `parts`, by name and height.
  void split(const std::string& fused, std::initializer_list<std::pair<std::string, size_t>> parts,
             size_t columns);

  /// `rows` of `size` numbers, one after another. The file may have them as one row.
  VectorId vector(const std::string& name, size_t size, size_t rows = 1);
  float number(const std::string& name);
  std::optional<VectorId> optional_vector(const std::string& name, size_t size);
  VectorId constant(float value, size_t size);
  /// For a tensor that has a row of so many `taps` for each channel.
  Convolution convolution(const std::string& name, size_t channels, size_t taps);
  /// One that has the same `taps` for all channels.
  Convolution filter(const std::vector<float>& taps, size_t channels);
  /// One that gives each token the row of an earlier one, or zeros.
  Convolution delay(size_t tokens, size_t channels);
  /// Sets aside recurrent state, and returns where it starts.
  size_t state(size_t floats) { return std::exchange(state_, state_ + floats); }
  /// The numbers of `vector`, for a block that rearranges them.
  std::vector<float> floats(const std::string& name, size_t rows, size_t columns);
  VectorId vector(std::vector<float> values) { return backend_.vector(std::move(values)); }
  MatrixId matrix(const std::string& name, size_t rows, size_t columns,
                  MatrixKind kind = MatrixKind::kDense);
  /// One tensor's rows, as matrices of these heights.
  std::vector<MatrixId> matrices(const std::string& name, std::initializer_list<size_t> heights,
                                 size_t columns);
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

  const GgufFile& file_;
  Backend& backend_;
  std::set<std::string> unused_;
  std::map<std::string, TensorView> parts_;
  std::map<std::pair<std::string, size_t>, Tensor> buffers_;
  size_t state_ = 0;
};

}  // namespace reprise::layers
