#include "engine/cuda/recorder.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/size.h"
#include "engine/cuda/row_program.h"

namespace reprise::cuda {
namespace {

// Commands that are no kernel have these in place of its name.
constexpr const char* kCopy = "a copy";
constexpr const char* kRows = "row operations";

template <class Item>
Item take_front(std::span<const std::byte>& bytes) {
  Item item{};
  std::memcpy(&item, bytes.data(), sizeof item);
  bytes = bytes.subspan(sizeof item);
  return item;
}

}  // namespace

Recorder::Recorder(Arena& arena, DeviceInfo device, size_t data_bytes)
    : device_(std::move(device)),
      data_bytes_(data_bytes),
      staged_(arena.take_pinned(data_bytes)),
      data_(arena.take<std::byte>(data_bytes)) {}

void Recorder::begin() {
  commands_.clear();
  uploaded_ = 0;
  has_copies_ = false;
  waiting_.clear();
}

std::byte* Recorder::upload(std::span<const std::byte> bytes) {
  // Room is rounded up so that a list that grows a little does not move those after it.
  const size_t room = std::bit_ceil(std::max(bytes.size(), kLeastUpload));
  if (room > data_bytes_ - uploaded_) {
    throw Error("a step's page tables and plans take more than the {} that the GPU has for them",
                format_size(data_bytes_));
  }
  std::ranges::copy(bytes, staged_ + uploaded_);
  return data_ + std::exchange(uploaded_, uploaded_ + room);
}

void Recorder::set_rows(size_t rows) {
  launch_rows();
  rows_ = rows;
}

Launch Recorder::spread(Launch launch) const {
  const size_t share = ceil_div(launch.blocks.x * launch.blocks.y, device_.processors);
  launch.shared_bytes = std::max(launch.shared_bytes, (device_.shared_bytes / (share + 1)) + 1024);
  return launch;
}

void Recorder::append(const Launch& launch, std::span<const std::byte> params) {
  if (launch.blocks.x * launch.blocks.y * launch.blocks.z == 0) return;
  const size_t size = params.size();
  for (const std::span<const std::byte> part :
       {std::as_bytes(std::span(&launch, 1)), std::as_bytes(std::span(&size, 1)), params})
    commands_.insert(commands_.end(), part.begin(), part.end());
}

void Recorder::for_each_row(const row::AnyOperation& operation) {
  if (waiting_.size() >= RowProgram::kMostOperations &&
      !std::holds_alternative<row::Spend>(operation))
    launch_rows();
  waiting_.push_back(encode(operation));
}

void Recorder::launch_rows() {
  if (!waiting_.empty()) append({kRows, {rows_}}, std::as_bytes(std::span(waiting_)));
  waiting_.clear();
}

void Recorder::copy(const Copy& copy) {
  has_copies_ = true;
  launch({kCopy}, copy);
}

void Recorder::run_commands() const {
  Device& device = Device::get();
  for (std::span rest(commands_); !rest.empty();) {
    const auto launch = take_front<Launch>(rest);
    const auto size = take_front<size_t>(rest);
    std::span params = rest.first(size);
    rest = rest.subspan(size);
    if (launch.kernel == kCopy) {
      device.copy(take_front<Copy>(params));
    } else if (launch.kernel == kRows) {
      std::vector<row::Operation> operations;
      while (!params.empty()) operations.push_back(take_front<row::Operation>(params));
      const auto [planned, program] = plan_rows(device_, launch.blocks.x, operations);
      device.launch(planned, program);
    } else {
      device.launch(launch, params);
    }
  }
}

void Recorder::submit(bool is_short) {
  launch_rows();
  const Device& device = Device::get();
  const Graph graph = is_short && !has_copies_ ? find_graph() : nullptr;
  if (uploaded_ > 0) device.copy({data_, staged_, uploaded_});
  if (graph) {
    device.launch(graph);
  } else {
    run_commands();
  }
}

Graph Recorder::find_graph() {
  constexpr size_t kMostSeen = 32;
  const auto found = std::ranges::find(seen_, commands_, &Seen::commands);
  if (found == seen_.end()) {
    // Making a graph takes as long as several steps, and many steps never come again.
    if (seen_.size() == kMostSeen) seen_.pop_back();
    seen_.push_front({commands_});
    return nullptr;
  }
  seen_.splice(seen_.begin(), seen_, found);
  if (!found->graph) found->graph = Device::get().capture([&] { run_commands(); });
  return found->graph;
}

}  // namespace reprise::cuda
