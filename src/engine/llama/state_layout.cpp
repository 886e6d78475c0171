#include "engine/llama/state_layout.h"

#include <algorithm>
#include <cstring>

namespace reprise::llama {
namespace {

using Word = uint32_t;

template <class Number>
Number number_at(State state, size_t offset) {
  Number number = 0;
  if (offset + sizeof number <= state.size()) std::memcpy(&number, &state[offset], sizeof number);
  return number;
}

// What is still unread of the three states that a layout is learnt from.
struct Samples {
  State first, second, both;

  bool agree_on(size_t bytes) const {
    return bytes <= first.size() && bytes <= both.size() &&
           std::ranges::equal(first.first(bytes), second.first(bytes)) &&
           std::ranges::equal(first.first(bytes), both.first(bytes));
  }
  bool have_count() const {
    return number_at<Word>(first, 0) == 1 && number_at<Word>(second, 0) == 1 &&
           number_at<Word>(both, 0) == 2;
  }
  bool have_array(size_t offset, size_t width) const {
    return width < first.size() && offset + width <= first.size() &&
           offset + (2 * width) <= both.size() &&
           std::ranges::equal(first.subspan(offset, width), both.subspan(offset, width)) &&
           std::ranges::equal(second.subspan(offset, width), both.subspan(offset + width, width));
  }
  // A cell has its position, a count of owners and one owner, and in some models more.
  size_t width_of_positions() const {
    for (size_t width = 3 * sizeof(Word); width <= 16 * sizeof(Word); width += sizeof(Word)) {
      if (have_array(sizeof(Word), width)) return width;
    }
    return 0;
  }
  // A tensor's rows follow their size.
  size_t width_of_rows() const {
    const auto width = number_at<uint64_t>(first, 0);
    return width > sizeof width && agree_on(sizeof width) && have_array(sizeof width, width) ? width
                                                                                             : 0;
  }
  void skip(size_t frame_bytes, size_t width) {
    first = first.subspan(frame_bytes + width);
    second = second.subspan(frame_bytes + width);
    both = both.subspan(frame_bytes + (2 * width));
  }
};

}  // namespace

std::optional<StateLayout> StateLayout::learn(State first, State second, State both) {
  if (first.size() != second.size()) return std::nullopt;
  StateLayout layout;
  Samples rest{first, second, both};
  while (!rest.first.empty()) {
    const bool is_count = rest.have_count();
    const size_t width = is_count ? rest.width_of_positions() : rest.width_of_rows();
    if (width == 0 && !rest.agree_on(sizeof(Word))) return std::nullopt;
    const State frame = rest.first.first(width > 0 && !is_count ? sizeof(uint64_t) : sizeof(Word));
    layout.frame_.insert(layout.frame_.end(), frame.begin(), frame.end());
    rest.skip(frame.size(), width);
    if (width == 0) continue;
    layout.arrays_.push_back({layout.frame_.size(), layout.cell_bytes_, width, is_count});
    layout.cell_bytes_ += width;
  }
  if (!rest.both.empty() || layout.arrays_.empty() || !layout.arrays_.front().has_positions)
    return std::nullopt;
  return layout;
}

void StateLayout::write_frame(uint8_t* target, size_t cells) const {
  const auto count = static_cast<Word>(cells);
  const uint8_t* frame = frame_.data();
  for (const Array& array : arrays_) {
    target = std::copy(frame, frame_.data() + array.frame_bytes, target);
    frame = frame_.data() + array.frame_bytes;
    if (array.has_positions) std::memcpy(target - sizeof count, &count, sizeof count);
    target += cells * array.width;
  }
  std::copy(frame, frame_.data() + frame_.size(), target);
}

size_t StateLayout::copy_cells(State source, uint8_t* target, size_t begin, size_t end) const {
  const size_t cells = (source.size() - std::min(source.size(), frame_.size())) / cell_bytes_;
  size_t fewest = end - begin;
  for (auto positions = arrays_.begin(); positions != arrays_.end();) {
    const auto next = std::ranges::find_if(positions + 1, arrays_.end(), &Array::has_positions);
    const auto position_of = [&](size_t cell) -> size_t {
      return number_at<Word>(source, positions->offset(cells) + (cell * positions->width));
    };
    size_t copied = 0;
    for (size_t cell = 0, run = 1; cell < cells; cell += run, run = 1) {
      const size_t position = position_of(cell);
      if (position < begin || position >= end) continue;
      while (cell + run < cells && position + run < end &&
             position_of(cell + run) == position + run) {
        ++run;
      }
      for (const Array& array : std::span(positions, next)) {
        std::memcpy(target + array.offset(end - begin) + ((position - begin) * array.width),
                    &source[array.offset(cells) + (cell * array.width)], run * array.width);
      }
      copied += run;
    }
    fewest = std::min(fewest, copied);
    positions = next;
  }
  return fewest;
}

}  // namespace reprise::llama
