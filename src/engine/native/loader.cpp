#include "engine/native/loader.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"

namespace reprise::native {

Loader::Loader(const GgufFile& file, const Kernels& kernels) : file_(file), kernels_(kernels) {
  for (std::string& name : file.tensor_names()) unused_.insert(std::move(name));
  unused_.erase("rope_freqs.weight");
}

TensorView Loader::tensor(const std::string& name, size_t rows, size_t columns) {
  const std::optional<TensorView> found = file_.tensor(name);
  if (!found) throw Error("{} lacks the tensor {}", file_.path().string(), name);
  if (found->rows != rows || found->columns != columns) {
    throw Error("{}: tensor {} is {}x{}, and should be {}x{}", file_.path().string(), name,
                found->rows, found->columns, rows, columns);
  }
  unused_.erase(name);
  return *found;
}

std::vector<float> Loader::vector(const std::string& name, size_t size) {
  const TensorView source = tensor(name, 1, size);
  std::vector<float> values(size);
  source.read_row(0, values.data());
  return values;
}

std::vector<float> Loader::optional_vector(const std::string& name, size_t size) {
  return has(name) ? vector(name, size) : std::vector<float>();
}

void Loader::matrix(Matrix& target, const std::string& name, size_t rows, size_t columns) {
  const TensorView source = tensor(name, rows, columns);
  target = Matrix::plan(source, kernels_);
  planned_.emplace_back(&target, source);
}

void Loader::linear(Linear& target, const std::string& name, size_t rows, size_t columns) {
  matrix(target.matrix, name + ".weight", rows, columns);
  target.bias = optional_vector(name + ".bias", rows);
}

void Loader::table(LoadedTensor& target, const std::string& name, size_t rows, size_t columns) {
  tables_.emplace_back(&target, tensor(name, rows, columns));
}

Packed Loader::pack(ThreadPool& pool) const {
  Packed packed;
  const std::string path = file_.path();
  if (!unused_.empty()) throw Error("{} has the unsupported tensor {}", path, *unused_.begin());
  std::set<std::string> widened;
  for (const auto& [matrix, source] : planned_) {
    packed.bytes += matrix->bytes();
    packed.any_quantized |= matrix->quantized();
    if (!has_own_kernels(source.type)) widened.insert(ggml_type_name(source.type));
  }
  const size_t matrix_bytes = packed.bytes;
  for (const auto& [table, source] : tables_) packed.bytes += source.bytes();
  if (packed.bytes > usable_memory()) {
    throw Error("{} needs {} for its weights, and there is {} of memory; use a smaller model", path,
                format_size(packed.bytes), format_size(usable_memory()));
  }
  if (!widened.empty()) {
    spdlog::info("holding {} tensors as q8_0, with its size and speed", fmt::join(widened, ", "));
  }
  packed.memory = reserve_memory(matrix_bytes);
  std::byte* next = packed.memory.get();
  for (const auto& [matrix, source] : planned_) {
    matrix->pack(source, next, kernels_, pool);
    next += matrix->bytes();
  }
  for (const auto& [table, source] : tables_) *table = LoadedTensor(source);
  return packed;
}

}  // namespace reprise::native
