#include "engine/layers/loader.h"

#include <numeric>
#include <vector>

#include "base/error.h"

namespace reprise::layers {

Loader::Loader(const GgufFile& file, Backend& backend) : file_(file), backend_(backend) {
  for (std::string& name : file.tensor_names()) unused_.insert(std::move(name));
}

size_t Loader::rows_of(const std::string& name) const {
  const std::optional<TensorView> found = file_.tensor(name);
  if (!found) throw Error("{} lacks the tensor {}", file_.path().string(), name);
  return found->rows;
}

void Loader::ignore(const std::string& prefix) {
  std::erase_if(unused_, [&](const std::string& name) { return name.starts_with(prefix); });
}

void Loader::split(const std::string& fused,
                   std::initializer_list<std::pair<std::string, size_t>> parts, size_t columns) {
  if (!has(fused + ".weight")) return;
  size_t rows = 0;
  for (const auto& [name, height] : parts) rows += height;
  TensorView part = tensor(fused + ".weight", rows, columns);
  for (const auto& [name, height] : parts) {
    part.rows = height;
    parts_[name + ".weight"] = part;
    part.offset += part.bytes();
  }
}

TensorView Loader::tensor(const std::string& name, size_t rows, size_t columns) {
  if (const auto part = parts_.find(name); part != parts_.end()) return part->second;
  const std::optional<TensorView> found = file_.tensor(name);
  if (rows_of(name) != rows || found->columns != columns) {
    throw Error("{}: tensor {} is {}x{}, and should be {}x{}", file_.path().string(), name,
                found->rows, found->columns, rows, columns);
  }
  unused_.erase(name);
  return *found;
}

std::vector<float> Loader::floats(const std::string& name, size_t rows, size_t columns) {
  if (rows_of(name) == 1) columns *= std::exchange(rows, 1);
  const TensorView source = tensor(name, rows, columns);
  std::vector<std::byte> stored(source.bytes());
  source.read_rows(0, rows, stored.data());
  std::vector<float> values(rows * columns);
  for (size_t row = 0; row < rows; ++row)
    source.decode_row(&stored[row * source.row_bytes()], &values[row * columns]);
  return values;
}

VectorId Loader::vector(const std::string& name, size_t size, size_t rows) {
  return backend_.vector(floats(name, rows, size));
}

float Loader::number(const std::string& name) {
  return floats(name, 1, 1).front();
}

std::optional<VectorId> Loader::optional_vector(const std::string& name, size_t size) {
  return has(name) ? std::optional(vector(name, size)) : std::nullopt;
}

VectorId Loader::constant(float value, size_t size) {
  return backend_.vector(std::vector<float>(size, value));
}

Convolution Loader::convolution(const std::string& name, size_t channels, size_t taps) {
  const std::vector<float> stored = floats(name, channels, taps);
  std::vector<float> values(stored.size());
  for (size_t at = 0; at < stored.size(); ++at)
    values[(at % taps * channels) + (at / taps)] = stored[at];
  return {vector(std::move(values)), state((taps - 1) * channels)};
}

Convolution Loader::filter(const std::vector<float>& taps, size_t channels) {
  std::vector<float> values;
  for (const float tap : taps) values.insert(values.end(), channels, tap);
  return {vector(std::move(values)), state((taps.size() - 1) * channels)};
}

Convolution Loader::delay(size_t tokens, size_t channels) {
  std::vector<float> taps(tokens + 1);
  taps.front() = 1;
  return filter(taps, channels);
}

MatrixId Loader::matrix(const std::string& name, size_t rows, size_t columns, MatrixKind kind) {
  return backend_.matrix(tensor(name, rows, columns), kind);
}

std::vector<MatrixId> Loader::matrices(const std::string& name,
                                       std::initializer_list<size_t> heights, size_t columns) {
  std::vector<MatrixId> ids;
  TensorView part = tensor(name, std::reduce(heights.begin(), heights.end()), columns);
  for (const size_t height : heights) {
    part.rows = height;
    ids.push_back(backend_.matrix(part, MatrixKind::kDense));
    part.offset += part.bytes();
  }
  return ids;
}

Linear Loader::linear(const std::string& name, size_t rows, size_t columns) {
  return {matrix(name + ".weight", rows, columns), optional_vector(name + ".bias", rows)};
}

TableId Loader::table(const std::string& name, size_t rows, size_t columns) {
  return backend_.table(tensor(name, rows, columns));
}

Tensor Loader::buffer(const std::string& role, size_t columns, BufferRows rows) {
  const auto [found, is_new] = buffers_.try_emplace({role, columns});
  if (is_new) found->second = backend_.buffer(columns, rows);
  return found->second;
}

size_t Loader::load() {
  if (!unused_.empty())
    throw Error("{} has the unsupported tensor {}", file_.path().string(), *unused_.begin());
  return backend_.load();
}

}  // namespace reprise::layers
