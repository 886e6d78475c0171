#include "engine/native/weight_image.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "engine/build.h"
#include "engine/quants/held.h"

namespace reprise::native {
namespace {

size_t in_cache_lines(size_t bytes) {
  constexpr size_t kCacheLine = 64;
  return ceil_div(bytes, kCacheLine) * kCacheLine;
}

}  // namespace

size_t WeightImage::add_matrix(const TensorView& source) {
  const Matrix matrix = Matrix::plan(source, kernels_);
  parts_.push_back({source, false, matrices_.size(), matrix_bytes_, matrix.bytes()});
  matrix_bytes_ += in_cache_lines(matrix.bytes());
  matrices_.push_back(matrix);
  return matrices_.size() - 1;
}

size_t WeightImage::add_table(const TensorView& source) {
  parts_.push_back({source, true, tables_.size(), table_bytes_, source.bytes()});
  table_bytes_ += in_cache_lines(source.bytes());
  tables_.push_back({source});
  return tables_.size() - 1;
}

std::string WeightImage::describe() const {
  std::string text =
      fmt::format("{} {} {}", packing_build(), kernels_.panel_rows, kernels_.q8_flip);
  for (const Part& part : parts_) {
    const TensorView& source = part.source;
    const ggml_type held = part.is_table ? source.type : matrices_[part.index].type;
    text += fmt::format("\n{} {} {} {} {} {} {} {} {}", source.part, source.offset,
                        ggml_type_name(source.type), source.rows, source.columns, part.is_table,
                        ggml_type_name(held), start_of(part), part.bytes);
    // ggml converts such a matrix.
    if (held != source.type) text += fmt::format(" {} {}", ggml_version(), ggml_commit());
  }
  return text;
}

void WeightImage::fill(size_t offset, std::span<std::byte> out) const {
  for (const Part& part : parts_) {
    const size_t start = start_of(part);
    const size_t first = std::max(offset, start);
    const size_t end = std::min(offset + out.size(), start + part.bytes);
    if (first >= end) continue;
    const std::span<std::byte> overlap = out.subspan(first - offset, end - first);
    if (part.is_table) {
      part.source.file->read(part.source.offset + first - start, overlap);
    } else {
      fill_matrix(part, first - start, overlap);
    }
  }
}

void WeightImage::fill_matrix(const Part& part, size_t offset, std::span<std::byte> out) const {
  const size_t panel_bytes = matrices_[part.index].panel_bytes;
  std::vector<std::byte> stored;
  while (!out.empty()) {
    const size_t skipped = offset % panel_bytes;
    const size_t count = std::min(panel_bytes - skipped, out.size());
    if (count == panel_bytes) {
      pack_panel(part, offset / panel_bytes, stored, out.data());
    } else {
      std::vector<std::byte> whole(panel_bytes);
      pack_panel(part, offset / panel_bytes, stored, whole.data());
      std::memcpy(out.data(), &whole[skipped], count);
    }
    offset += count;
    out = out.subspan(count);
  }
}

void WeightImage::pack_panel(const Part& part, size_t panel, std::vector<std::byte>& stored,
                             std::byte* out) const {
  const TensorView& tensor = part.source;
  const ggml_type type = matrices_[part.index].type;
  const size_t first = panel * kernels_.panel_rows;
  const size_t count = std::min(kernels_.panel_rows, tensor.rows - first);
  quants::read_held_rows(tensor, first, count, stored);
  for (size_t row = 0; row < count; ++row) {
    const std::byte* source = &stored[row * (stored.size() / count)];
    pack_row(type, source, tensor.columns, out, row, kernels_.panel_rows, kernels_.q8_flip);
  }
}

std::vector<TensorView> WeightImage::sources_ending_in(size_t offset, size_t size) const {
  std::vector<TensorView> sources;
  for (const Part& part : parts_) {
    const size_t end = start_of(part) + part.bytes;
    if (end > offset && end <= offset + size) sources.push_back(part.source);
  }
  return sources;
}

void WeightImage::bind(const std::byte* data) {
  for (const Part& part : parts_)
    (part.is_table ? tables_[part.index].data : matrices_[part.index].data) = data + start_of(part);
}

}  // namespace reprise::native
