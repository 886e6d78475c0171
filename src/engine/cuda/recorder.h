// Collects a step's launches, and runs them as a graph once the same step comes again.
//
// What changes from one token to the next, such as positions and page tables, is uploaded as data.
// So the launches of decoding steps are equal byte by byte, and nothing else needs to know of
// graphs.
#pragma once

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

  /// A step may upload `data_bytes`.
  Recorder(Arena& arena, DeviceInfo device, size_t data_bytes);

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
  void for_each_row(const row::AnyOperation& operation);

  /// The same launch, with so much shared memory that no processor takes more than its share of the
  /// blocks. Blocks that start early would otherwise crowd onto those that are free first.
  Launch spread(Launch launch) const;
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

  std::byte* upload(std::span<const std::byte> bytes);
  void append(const Launch& launch, std::span<const std::byte> params);
  void launch_rows();
  void run_commands() const;
  Graph find_graph();

  DeviceInfo device_;
  size_t data_bytes_;
  std::byte* staged_;
  std::byte* data_;
  // The latest first.
  std::list<Seen> seen_;

  // Of the step. A command is a `Launch`, the size of its parameters, and those. Row operations are
  // planned only when they are launched, since most steps find their graph.
  std::vector<std::byte> commands_;
  size_t uploaded_ = 0;
  bool has_copies_ = false;
  size_t rows_ = 0;
  std::vector<row::Operation> waiting_;
};

}  // namespace reprise::cuda
