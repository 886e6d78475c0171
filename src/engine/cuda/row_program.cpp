#include "engine/cuda/row_program.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <variant>
#include <vector>

#include "engine/cuda/arena.h"

namespace reprise::cuda {
namespace {

enum class Use : uint8_t { kRead, kWrite, kUpdate };

// One operand of one operation.
struct Access {
  Rows* rows;
  int64_t size;
  Use use;
  size_t operation = 0;
  /// It writes what a later launch may read.
  bool is_kept = use != Use::kRead;
};

// Operands that are left out stay where they are. No other operation of a program touches them.
void list(row::Norm& norm, auto add) {
  add({&norm.input, norm.size, Use::kRead});
  add({&norm.weights, norm.run, Use::kRead});
  add({&norm.output, norm.size, Use::kWrite});
}
void list(row::Map& map, auto add) {
  if (map.function >= row::Function::kAdd) add({&map.operand, map.size / map.run, Use::kRead});
  add({&map.target, map.size, Use::kUpdate});
}
void list(row::CopyRuns& copy, auto add) {
  const auto span = [&](int64_t period) { return ((copy.count - 1) * period) + copy.run; };
  add({&copy.input, span(copy.input_period), Use::kRead});
  // The columns between the runs must outlast it.
  add({&copy.output, span(copy.output_period),
       copy.output_period == copy.run ? Use::kWrite : Use::kUpdate});
}
void list(row::SumRuns& sum, auto add) {
  add({&sum.input, int64_t{sum.count} * sum.run, Use::kRead});
  add({&sum.output, sum.count, Use::kWrite});
}
void list(row::Angles& angles, auto add) {
  add({&angles.output, int64_t{2} * angles.pairs, Use::kWrite});
}
void list(row::Rotate& rotate, auto add) {
  add({&rotate.angles, int64_t{2} * rotate.pairs, Use::kRead});
  add({&rotate.heads, rotate.size, Use::kUpdate});
}
void list(row::Route& route, auto add) {
  add({&route.scores, route.count, Use::kRead});
}
void list(row::SumExperts& sum, auto add) {
  add({&sum.results, int64_t{sum.size} * sum.active, Use::kRead});
  add({&sum.output, sum.size, Use::kWrite});
}
void list(row::LinearGates& gates, auto add) {
  add({&gates.steps, gates.heads, Use::kUpdate});
  add({&gates.strengths, gates.heads, Use::kUpdate});
}
void list(row::Spend& /*spend*/, auto /*add*/) {}
void list(auto& reader, auto add) {
  add({&reader.input, reader.size, Use::kRead});
}

template <size_t Kind = 0>
row::AnyOperation decode(const row::Operation& operation) {
  if constexpr (Kind + 1 < std::variant_size_v<row::AnyOperation>) {
    if (operation.kind != Kind) return decode<Kind + 1>(operation);
  }
  std::variant_alternative_t<Kind, row::AnyOperation> operands{};
  std::memcpy(&operands, operation.operands.data(), sizeof operands);
  return operands;
}

std::vector<Access> accesses_of(std::span<row::AnyOperation> operations) {
  std::vector<Access> accesses;
  for (size_t index = 0; index < operations.size(); ++index) {
    const auto add = [&](Access access) {
      access.operation = index;
      if (access.size > 0) accesses.push_back(access);
    };
    std::visit([&](auto& operation) { list(operation, add); }, operations[index]);
    const auto* spend = std::get_if<row::Spend>(&operations[index]);
    for (Access& access : accesses) {
      if (spend != nullptr && access.rows->first == spend->rows.first && access.size <= spend->size)
        access.is_kept = false;
    }
  }
  return accesses;
}

// Accesses whose columns overlap.
struct Range {
  Rows rows;
  int64_t size;
  std::span<Access> accesses;

  int bytes() const { return static_cast<int>(round_up(size, 4) * sizeof(float)); }
};

std::vector<Range> ranges_of(std::vector<Access>& accesses) {
  std::ranges::stable_sort(accesses, {}, [](const Access& each) { return each.rows->first; });
  std::vector<Range> ranges;
  for (Access& access : accesses) {
    if (ranges.empty() || access.rows->first >= ranges.back().rows.first + ranges.back().size)
      ranges.push_back({*access.rows, 0, {&access, 0}});
    Range& range = ranges.back();
    range.size = std::max(range.size, access.rows->first - range.rows.first + access.size);
    range.accesses = {range.accesses.data(), range.accesses.size() + 1};
  }
  return ranges;
}

bool needs_fetch(const Range& range) {
  const Access& first = *std::ranges::min_element(range.accesses, {}, [](const Access& each) {
    return std::pair(each.operation, each.use == Use::kWrite);
  });
  return first.use != Use::kWrite || first.size < range.size;
}

// A row of logits is too long for one block, and what is done to it needs no other column. Returns
// 0 for other programs.
int columns_to_share(std::span<const row::AnyOperation> operations) {
  int columns = 0;
  for (const row::AnyOperation& operation : operations) {
    const auto* map = std::get_if<row::Map>(&operation);
    if (map == nullptr || map->function >= row::Function::kAdd ||
        (columns > 0 && columns != map->size))
      return 0;
    columns = map->size;
  }
  return columns;
}

// Moves into shared memory what `room` allows, and what is used most first. Returns the bytes used.
int stage(std::vector<Access>& accesses, int room, RowProgram& program) {
  std::vector<Range> ranges = ranges_of(accesses);
  std::ranges::stable_sort(ranges, std::greater(),
                           [](const Range& each) { return each.accesses.size(); });
  int used = RowProgram::kReductionBytes;
  for (const Range& range : ranges) {
    const bool is_fetched = needs_fetch(range);
    // Rows are staged in whole quads.
    const bool is_aligned = std::bit_cast<uintptr_t>(range.rows.first) % 16 == 0;
    if (!is_aligned || std::cmp_equal(program.staged_count, program.staged.size()) ||
        used + range.bytes() > room || (range.accesses.size() == 1 && !is_fetched))
      continue;
    program.staged.at(program.staged_count++) = {
        range.rows, used, static_cast<int>(range.size), is_fetched ? 1 : 0,
        std::ranges::any_of(range.accesses, &Access::is_kept) ? 1 : 0};
    for (const Access& access : range.accesses) {
      const size_t offset = used + ((access.rows->first - range.rows.first) * sizeof(float));
      *access.rows = {std::bit_cast<float*>(offset), row::kStaged};
    }
    used += range.bytes();
  }
  return used;
}

}  // namespace

row::Operation encode(const row::AnyOperation& operation) {
  row::Operation encoded{.kind = static_cast<int64_t>(operation.index())};
  std::visit(
      [&](const auto& operands) {
        static_assert(sizeof operands <= sizeof encoded.operands);
        std::memcpy(encoded.operands.data(), &operands, sizeof operands);
      },
      operation);
  return encoded;
}

std::pair<Launch, RowProgram> plan_rows(const DeviceInfo& device, size_t rows,
                                        std::span<const row::Operation> operations) {
  std::vector<row::AnyOperation> decoded;
  std::ranges::transform(operations, std::back_inserter(decoded), decode<>);
  std::vector<Access> accesses = accesses_of(decoded);
  size_t widest = 0;
  for (const Access& access : accesses) widest = std::max<size_t>(widest, access.size);

  // Many rows want several blocks on each processor, and few want the shortest wait.
  constexpr size_t kThreadBytes = 128;
  const bool is_crowded = std::cmp_greater(rows, device.processors);
  const int shared_columns = columns_to_share(decoded);
  const int room = std::min((is_crowded ? 72 : 160) * 1024, device.shared_bytes);
  RowProgram program;
  const size_t bytes = stage(accesses, shared_columns > 0 ? 0 : room, program);
  for (const row::AnyOperation& operation : decoded) {
    if (!std::holds_alternative<row::Spend>(operation))
      program.operations.at(program.count++) = encode(operation);
  }
  const size_t threads = is_crowded
                             ? std::clamp<size_t>(std::bit_floor(bytes / kThreadBytes), 64, 512)
                             : std::clamp<size_t>(std::bit_ceil(widest / 4), 64, 512);
  const size_t parts = std::max<size_t>(ceil_div(shared_columns, 16 * threads), 1);
  return {{"run_rows", {rows, parts}, threads, bytes}, program};
}

}  // namespace reprise::cuda
