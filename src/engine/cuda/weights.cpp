#include "engine/cuda/weights.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/parallel.h"
#include "engine/cuda/packing.h"
#include "engine/quants/held.h"

namespace reprise::cuda {
namespace {

constexpr size_t kAlignment = 256;

size_t room_for(const Matrix& matrix) {
  return round_up(matrix.bytes(), kAlignment);
}

}  // namespace

size_t Weights::add(const TensorView& source) {
  const auto same = std::ranges::find_if(held_, [&](const Held& held) {
    return held.source.file == source.file && held.source.offset == source.offset &&
           held.source.rows == source.rows && held.source.columns == source.columns &&
           held.source.type == source.type;
  });
  if (same != held_.end()) return same - held_.begin();
  held_.push_back({source, plan_matrix(source), false, true});
  return held_.size() - 1;
}

layers::MatrixId Weights::add_matrix(const TensorView& source, layers::MatrixKind kind) {
  const size_t index = add(source);
  held_[index].is_experts = kind == layers::MatrixKind::kExperts;
  held_[index].is_on_host = false;
  return {index};
}

layers::TableId Weights::add_table(const TensorView& source) {
  return {add(source)};
}

layers::VectorId Weights::add_vector(std::vector<float> values) {
  vectors_.push_back({floats_.size(), values.size()});
  floats_.insert(floats_.end(), values.begin(), values.end());
  // Kernels read a bias for whole panels.
  floats_.resize(round_up(floats_.size(), kPanelRows));
  return {vectors_.size() - 1};
}

const float* Weights::operator[](layers::VectorId id) const {
  return device_floats_ + vectors_[id.index].first;
}

void Weights::place(size_t bytes) {
  auto experts = held_ | std::views::reverse | std::views::filter(&Held::is_experts);
  for (Held& held : experts) held.is_on_host = false;
  for (Held& held : experts) {
    if (device_bytes() <= bytes) return;
    held.is_on_host = true;
  }
}

size_t Weights::stage_bytes() const {
  size_t most = 0;
  for (const Held& held : held_) {
    if (held.is_experts && held.is_on_host) most = std::max(most, room_for(held.matrix));
  }
  return most;
}

size_t Weights::device_bytes() const {
  size_t bytes = (floats_.size() * sizeof(float)) + (2 * stage_bytes());
  for (const Held& held : held_) bytes += held.is_on_host ? 0 : room_for(held.matrix);
  return bytes;
}

size_t Weights::host_expert_bytes() const {
  size_t bytes = 0;
  for (const Held& held : held_)
    bytes += held.is_experts && held.is_on_host ? held.matrix.bytes() : 0;
  return bytes;
}

size_t Weights::most_columns() const {
  size_t most = 0;
  for (const Held& held : held_) most = std::max<size_t>(most, held.matrix.chunks);
  return most * kChunkColumns;
}

void Weights::allocate(Arena& arena) {
  // One allocation, since the driver rounds each up to 2 MiB.
  std::byte* const first = arena.take<std::byte>(device_bytes());
  size_t used = 0;
  const auto take = [&](size_t bytes) {
    const size_t at = std::exchange(used, used + bytes);
    return first == nullptr ? nullptr : first + at;
  };
  for (Held& held : held_) {
    held.matrix.data =
        held.is_on_host ? arena.take_pinned(held.matrix.bytes()) : take(room_for(held.matrix));
  }
  stages_ = take(2 * stage_bytes());
  device_floats_ = reinterpret_cast<float*>(take(0));
}

void Weights::fill(size_t threads) const {
  struct Task {
    const Held* held;
    size_t first;
    size_t panels;
  };
  constexpr size_t kTaskBytes = size_t{2} << 20U;
  std::vector<Task> tasks;
  std::set<ggml_type> types;
  for (const Held& held : held_) {
    types.insert(held.source.type);
    const size_t all = held.matrix.panels;
    const size_t step = ceil_div(kTaskBytes, held.matrix.panel_bytes);
    for (size_t first = 0; first < all; first += step)
      tasks.push_back({&held, first, std::min(step, all - first)});
  }
  quants::log_converted(types);

  const Device& device = Device::get();
  std::vector<std::vector<std::byte>> packed(threads);
  parallel_for(tasks.size(), threads, [&](size_t index, size_t thread) {
    const auto [held, first, panels] = tasks[index];
    const Matrix& matrix = held->matrix;
    auto* target = const_cast<std::byte*>(matrix.data) + (first * matrix.panel_bytes);
    if (held->is_on_host) return pack_panels(held->source, first, panels, target);
    std::vector<std::byte>& bytes = packed[thread];
    bytes.resize(panels * matrix.panel_bytes);
    pack_panels(held->source, first, panels, bytes.data());
    device.transfer(std::array{Copy{target, bytes.data(), bytes.size()}});
  });
  device.transfer(std::array{Copy{device_floats_, floats_.data(), floats_.size() * sizeof(float)}});
}

}  // namespace reprise::cuda
