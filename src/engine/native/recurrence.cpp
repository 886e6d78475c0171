#include "engine/native/recurrence.h"

#include <algorithm>
#include <utility>

#include "base/files.h"

namespace reprise::native {

class Recurrence::State final : public Sequence {
 public:
  State(Recurrence& owner, size_t floats, size_t length, PageTable checkpoint)
      : owner_(owner),
        bytes_(floats * sizeof(float)),
        length_(length),
        memory_(reserve_memory(bytes_)) {
    if (length == 0) return;
    for_each_page([&](size_t page, std::span<std::byte> part) {
      std::copy_n(checkpoint[page], part.size(), part.data());
    });
  }

  bool save_checkpoint(PageTable pages, size_t length) override {
    if (length < length_ || length > length_ + deferred_tokens_) return false;
    settle(length);
    for_each_page(
        [&](size_t page, std::span<std::byte> part) { std::ranges::copy(part, pages[page]); });
    return true;
  }

  float* data() const { return reinterpret_cast<float*>(memory_.get()); }

  void begin(size_t position, const Run& run) {
    settle(position);
    (run.has_guesses ? deferred_tokens_ : length_) += run.tokens;
  }

  void defer(const Operation& operation, std::span<const Operand> operands, const Run& run) {
    Deferred& deferred = deferred_.emplace_back(operation);
    for (const Operand& operand : operands) {
      const Rows& copy = deferred.copies.emplace_back(run.tokens, operand.columns);
      for (size_t t = 0; t < run.tokens; ++t)
        std::copy_n(operand.rows[run.first + t], operand.columns, copy[t]);
      deferred.operands.push_back(copy.from(0));
    }
  }

 private:
  struct Deferred {
    explicit Deferred(Operation what) : operation(std::move(what)) {}

    Operation operation;
    std::vector<Rows> copies;
    std::vector<Strided> operands;
  };

  template <class Body>
  void for_each_page(const Body& body) {
    const size_t page_bytes = owner_.page_bytes_;
    owner_.pool_.run(ceil_div(bytes_, page_bytes), [&](size_t page, size_t /*thread*/) {
      const size_t at = page * page_bytes;
      body(page, std::span(memory_.get() + at, std::min(page_bytes, bytes_ - at)));
    });
  }

  // Replays the deferred tokens before `length`, and forgets the rest.
  void settle(size_t length) {
    const size_t tokens = length - std::exchange(length_, length);
    for (const Deferred& deferred : std::exchange(deferred_, {})) {
      const Operation& operation = deferred.operation;
      owner_.pool_.run(tokens > 0 ? operation.parts : 0, [&](size_t part, size_t /*thread*/) {
        operation.run(deferred.operands, tokens, data() + operation.offset, part);
      });
    }
    deferred_tokens_ = 0;
  }

  Recurrence& owner_;
  size_t bytes_;
  size_t length_;  // The tokens that `memory_` has seen.
  Mapping memory_;
  size_t deferred_tokens_ = 0;
  std::vector<Deferred> deferred_;
};

std::unique_ptr<Sequence> Recurrence::resume(size_t floats, size_t length, PageTable checkpoint) {
  if (floats == 0) return std::make_unique<Sequence>();
  return std::make_unique<State>(*this, floats, length, checkpoint);
}

void Recurrence::begin(std::span<const layers::StepToken> tokens) {
  runs_.clear();
  for (size_t t = 0; t < tokens.size(); ++t) {
    auto* state = dynamic_cast<State*>(tokens[t].sequence);
    if (state == nullptr) continue;
    if (runs_.empty() || runs_.back().state != state) runs_.push_back({state, t, 0, false});
    ++runs_.back().tokens;
    runs_.back().has_guesses |= tokens[t].is_guess;
  }
  for (const Run& run : runs_) run.state->begin(tokens[run.first].place.position, run);
}

void Recurrence::run(const Operation& operation, std::span<const Operand> operands) {
  std::vector<Strided> rows;
  std::vector<float*> states;
  std::vector<std::vector<float>> copies;
  for (const Run& run : runs_) {
    for (const Operand& operand : operands) rows.push_back(operand.rows.from(run.first));
    float* state = run.state->data() + operation.offset;
    if (run.has_guesses) {
      run.state->defer(operation, operands, run);
      state = copies.emplace_back(state, state + operation.floats).data();
    }
    states.push_back(state);
  }
  pool_.run(runs_.size() * operation.parts, [&](size_t task, size_t /*thread*/) {
    const size_t index = task / operation.parts;
    operation.run(std::span(rows).subspan(index * operands.size(), operands.size()),
                  runs_[index].tokens, states[index], task % operation.parts);
  });
}

}  // namespace reprise::native
