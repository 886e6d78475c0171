#include "engine/native/weights.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <string>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"

namespace reprise::native {

layers::MatrixId Weights::add_matrix(const TensorView& source) {
  matrices_.emplace_back(Matrix::plan(source, kernels_), source);
  return {matrices_.size() - 1};
}

layers::TableId Weights::add_table(const TensorView& source) {
  tables_.emplace_back(LoadedTensor(), source);
  return {tables_.size() - 1};
}

layers::VectorId Weights::add_vector(std::vector<float> values) {
  vectors_.push_back(std::move(values));
  return {vectors_.size() - 1};
}

size_t Weights::most_columns() const {
  size_t most = 0;
  for (const auto& [matrix, source] : matrices_) most = std::max(most, matrix.columns);
  return most;
}

size_t Weights::load(ThreadPool& pool) {
  size_t matrix_bytes = 0;
  std::set<std::string> widened;
  for (const auto& [matrix, source] : matrices_) {
    matrix_bytes += matrix.bytes();
    if (!has_own_kernels(source.type)) widened.insert(ggml_type_name(source.type));
  }
  size_t bytes = matrix_bytes;
  for (const auto& [table, source] : tables_) bytes += source.bytes();
  if (bytes > usable_memory()) {
    throw Error(
        "the model needs {} for its weights, and there is {} of memory; use a smaller model",
        format_size(bytes), format_size(usable_memory()));
  }
  if (!widened.empty())
    spdlog::info("holding {} tensors as q8_0, with its size and speed", fmt::join(widened, ", "));

  memory_ = reserve_memory(matrix_bytes);
  std::byte* next = memory_.get();
  for (auto& [matrix, source] : matrices_) {
    matrix.pack(source, next, kernels_, pool);
    next += matrix.bytes();
  }
  for (auto& [table, source] : tables_) table = LoadedTensor(source);
  return bytes;
}

}  // namespace reprise::native
