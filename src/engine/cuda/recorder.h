// Collects a step's launches, and runs them as a graph once the same step comes again.
//
// What changes from one token to the next, such as positions and page tables, is uploaded as data.
// So the launches of decoding steps are equal byte by byte, and nothing else needs to know of
// graphs.
#pragma once

#include <bit>
#include <cstring>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "engine/cuda/arena.h"
#include "engine/cuda/params.h"

namespace reprise::cuda {

class Recorder {
 public:
  /// An upload takes at least so much room, and otherwise less than twice its size.
  static constexpr size_t kLeastUpload = 1024;

  /// A step may upload `data_bytes`. A block of `row_threads` takes each row.
  Recorder(Arena& arena, size_t data_bytes, size_t row_threads);

  /// The step before must have ended.
  void begin();

  /// Returns where `items` will be on the device. Throws Error if there is no room.
  template <class Item>
  Item* upload(const std::vector<Item>& items) {
    return reinterpret_cast<Item*>(upload(std::as_bytes(std::span(items))));
  }

  /// Row operations from now on are for so many rows.
  void set_rows(size_t rows);
  size_t rows() const { return rows_; }

  /// Row operations wait, so that as many as possible are one launch.
  template <class Operands>
  void for_each_row(const Operands& operands) {
    static_assert(sizeof operands <= sizeof(row::Operation::operands));
    if (std::cmp_equal(program_.count, program_.operations.size())) launch_rows();
    row::Operation& operation = program_.operations.at(program_.count++);
    operation.kind = kind_of<Operands>(static_cast<row::Operations*>(nullptr));
    std::memcpy(operation.operands.data(), &operands, sizeof operands);
  }

  /// A launch without blocks is left out.
  template <class Params>
  void launch(const Launch& launch, const Params& params) {
    launch_rows();
    append(launch, std::as_bytes(std::span(&params, 1)));
  }
  /// Its source must stay as it is until the step has ended.
  void copy(const Copy& copy);

  /// Sets the step going. A graph is worth making only for a step that `is_short`.
  void submit(bool is_short);

 private:
  struct Seen {
    std::vector<std::byte> commands;
    Graph graph;
  };

  template <class Operands, class... All>
  static constexpr int64_t kind_of(std::tuple<All...>* /*all*/) {
    static_assert((std::is_same_v<Operands, All> || ...));
    const std::array matches = {std::is_same_v<Operands, All>...};
    return std::ranges::find(matches, true) - matches.begin();
  }

  std::byte* upload(std::span<const std::byte> bytes);
  void append(const Launch& launch, std::span<const std::byte> params);
  void launch_rows();
  size_t row_parts() const;
  void run_commands() const;
  Graph find_graph();

  size_t data_bytes_;
  size_t row_threads_;
  std::byte* staged_;
  std::byte* data_;
  // The latest first.
  std::list<Seen> seen_;

  // Of the step. A command is a `Launch`, the size of its parameters, and those. A copy has no
  // kernel.
  std::vector<std::byte> commands_;
  size_t uploaded_ = 0;
  bool has_copies_ = false;
  size_t rows_ = 0;
  RowProgram program_;
};

}  // namespace reprise::cuda
