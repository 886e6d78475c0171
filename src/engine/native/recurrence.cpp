#include "engine/native/recurrence.h"

#include <algorithm>
#include <utility>

#include "base/files.h"

namespace reprise::native {

// Calls `body(at, size)` in parallel for parts of the bytes from `begin` to `end`.
template <class Body>
void Recurrence::for_each_part(size_t begin, size_t end, const Body& body) {
  constexpr size_t kPartBytes = size_t{256} << 10U;
  pool_.run(ceil_div(end - begin, kPartBytes), [&](size_t part, size_t /*thread*/) {
    const size_t at = begin + (part * kPartBytes);
    body(at, std::min(kPartBytes, end - at));
  });
}

class Recurrence::State final : public Sequence {
 public:
  State(Recurrence& owner, size_t floats, size_t length, PageTable checkpoint)
      : owner_(owner),
        bytes_(floats * sizeof(float)),
        length_(length),
        memory_(reserve_memory(bytes_)) {
    if (length == 0) return;
    owner.for_each_part(0, bytes_, [&](size_t at, size_t size) {
      HostPages::read(checkpoint, owner.page_bytes_, at, {memory_.get() + at, size});
    });
  }

  bool save_checkpoint(PageTable pages, size_t length) override {
    if (length < length_ || length > length_ + deferred_tokens_) return false;
    settle(length);
    owner_.copy_out(*this, 0, bytes_ / sizeof(float), pages);
    return true;
  }

  float* data() const { return reinterpret_cast<float*>(memory_.get()); }

  void begin(size_t position, const Run& run) {
    settle(position);
    (run.has_drafts ? deferred_tokens_ : length_) += run.tokens;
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

void Recurrence::copy_out(const State& state, size_t first_float, size_t floats, PageTable pages) {
  const auto* bytes = reinterpret_cast<const std::byte*>(state.data());
  for_each_part(first_float * sizeof(float), (first_float + floats) * sizeof(float),
                [&](size_t at, size_t size) {
                  HostPages::write(pages, page_bytes_, at, {bytes + at, size});
                });
}

void Recurrence::begin(std::span<const layers::StepToken> tokens) {
  rounds_.clear();
  size_t round = 0;
  for (size_t first = 0, end = 0; first < tokens.size(); first = end) {
    Sequence* sequence = tokens[first].sequence;
    const auto is_own = [&](size_t t) {
      return t < tokens.size() && tokens[t].sequence == sequence;
    };
    do {
      ++end;
    } while (is_own(end) && tokens[end - 1].snapshot.empty());
    auto* state = dynamic_cast<State*>(sequence);
    if (state == nullptr) continue;
    const Run run{state, first, end - first, tokens[end - 1].is_draft, tokens[end - 1].snapshot};
    state->begin(tokens[first].place.position, run);
    rounds_.resize(std::max(rounds_.size(), round + 1));
    rounds_[round].push_back(run);
    round = is_own(end) ? round + 1 : 0;
  }
}

void Recurrence::run(const Operation& operation, std::span<const Operand> operands) {
  for (const std::vector<Run>& runs : rounds_) {
    run_round(operation, operands, runs);
    for (const Run& run : runs) {
      if (!run.snapshot.empty())
        copy_out(*run.state, operation.offset, operation.floats, run.snapshot);
    }
  }
}

void Recurrence::run_round(const Operation& operation, std::span<const Operand> operands,
                           std::span<const Run> runs) {
  std::vector<Strided> rows;
  std::vector<float*> states;
  std::vector<std::vector<float>> copies;
  for (const Run& run : runs) {
    for (const Operand& operand : operands) rows.push_back(operand.rows.from(run.first));
    float* state = run.state->data() + operation.offset;
    if (run.has_drafts) {
      run.state->defer(operation, operands, run);
      state = copies.emplace_back(state, state + operation.floats).data();
    }
    states.push_back(state);
  }
  pool_.run(runs.size() * operation.parts, [&](size_t task, size_t /*thread*/) {
    const size_t index = task / operation.parts;
    operation.run(std::span(rows).subspan(index * operands.size(), operands.size()),
                  runs[index].tokens, states[index], task % operation.parts);
  });
}

}  // namespace reprise::native
