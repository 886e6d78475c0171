#include "engine/cuda/recurrence.h"

#include <algorithm>
#include <utility>

#include "engine/cuda/pages.h"

namespace reprise::cuda {

void Recurrence::RowPool::grow(size_t rows) {
  auto* first = arena_.take<float>(rows * floats_);
  for (size_t row = 0; first != nullptr && row < rows; ++row) free_.insert(first + (row * floats_));
}

std::shared_ptr<float> Recurrence::RowPool::take() {
  if (free_.empty()) grow(1);
  return {free_.extract(free_.begin()).value(), [this](float* row) { free_.insert(row); }};
}

class Recurrence::State final : public Sequence {
 public:
  State(Recurrence& owner, size_t length, PageTable checkpoint)
      : owner_(owner), memory_(owner.states_.take()), length_(length) {
    if (length == 0) {
      Device::get().zero(data(), bytes().size());
    } else {
      copy(Direction::kFromPages, checkpoint);
    }
  }

  float* data() const { return memory_.get(); }

  bool save_checkpoint(PageTable pages, size_t length) override {
    if (length < length_ || length > length_ + saved_.size()) return false;
    std::vector<Piece> pieces;
    settle(length, pieces);
    if (!pieces.empty()) owner_.replay_now(data(), pieces);
    copy(Direction::kToPages, pages);
    return true;
  }

  /// Adds the pieces that replay the saved tokens before `length`, and forgets the rest.
  void settle(size_t length, std::vector<Piece>& pieces) {
    const size_t count = length - std::exchange(length_, length);
    for (size_t t = 0; t < count; ++t) {
      if (t == 0 || saved_.at(t).get() != saved_[t - 1].get() + owner_.saved_.floats())
        pieces.push_back({.saved = saved_.at(t).get()});
      ++pieces.back().count;
    }
    if (count > 0) pieces.back().commits = 1;
    std::ranges::move(std::exchange(saved_, {}), std::back_inserter(owner_.replayed_));
  }

  void advance(size_t tokens) { length_ += tokens; }

  /// Returns where the operands of a further token go, which the state does not take yet.
  float* defer() { return saved_.emplace_back(owner_.saved_.take()).get(); }

 private:
  std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(data(), owner_.states_.floats()));
  }

  void copy(Direction direction, PageTable pages) const {
    const Device& device = Device::get();
    for (const Copy& each : copies_of(direction, pages, owner_.page_bytes_, 0, bytes()))
      device.copy(each);
    device.order_transfers();
  }

  Recurrence& owner_;
  std::shared_ptr<float> memory_;
  size_t length_;  // The tokens that `memory_` has seen.
  std::vector<std::shared_ptr<float>> saved_;
};

Recurrence::Recurrence(Arena& arena, Recorder& recorder, const arch::ModelSpec& spec,
                       size_t page_bytes, size_t draft_tokens)
    : recorder_(recorder),
      rule_(spec.linear),
      page_bytes_(page_bytes),
      states_(arena, spec.state_size()),
      saved_(arena, spec.recurrent_size().operands) {
  // A step's replies and draft tokens together are one more than that, and it replays the last
  // one's.
  saved_.grow(draft_tokens > 0 ? 2 * (draft_tokens + 1) : 0);
}

void Recurrence::reserve(size_t sequences) {
  states_.grow(sequences);
}

std::unique_ptr<Sequence> Recurrence::resume(size_t length, PageTable checkpoint) {
  if (states_.floats() == 0) return std::make_unique<Sequence>();
  return std::make_unique<State>(*this, length, checkpoint);
}

void Recurrence::upload(const std::vector<RecurrentRun>& runs, const std::vector<Piece>& pieces) {
  runs_ = recorder_.upload(runs);
  pieces_ = recorder_.upload(pieces);
  run_count_ = runs.size();
}

void Recurrence::begin(std::span<const layers::StepToken> tokens) {
  if (states_.floats() == 0 || tokens.front().sequence == nullptr) return;
  replayed_.clear();
  next_saved_ = 0;
  std::vector<RecurrentRun> runs;
  std::vector<Piece> pieces;
  std::vector<float*> targets;
  for (size_t first = 0, end = 0; first < tokens.size(); first = end) {
    while (end < tokens.size() && tokens[end].sequence == tokens[first].sequence) ++end;
    auto& state = dynamic_cast<State&>(*tokens[first].sequence);
    const auto first_piece = static_cast<int>(pieces.size());
    state.settle(tokens[first].place.position, pieces);
    for (size_t start = first, t = first; t < end; ++t) {
      const PageTable snapshot = tokens[t].snapshot;
      if (snapshot.empty() && t + 1 < end) continue;
      Piece& piece = pieces.emplace_back(
          Piece{.first = static_cast<int>(start), .count = static_cast<int>(t + 1 - start)});
      start = t + 1;
      if (snapshot.empty()) continue;
      piece.snapshot =
          reinterpret_cast<Page*>(recorder_.upload(std::vector(snapshot.begin(), snapshot.end())));
    }
    if (tokens[end - 1].is_draft) {
      targets.resize(tokens.size());
      for (size_t t = first; t < end; ++t) targets[t] = state.defer();
    } else {
      pieces.back().commits = 1;
      state.advance(end - first);
    }
    runs.push_back({state.data(), first_piece, static_cast<int>(pieces.size()) - first_piece});
  }
  upload(runs, pieces);
  save_targets_ = targets.empty() ? nullptr : recorder_.upload(targets);
}

RecurrentOperand Recurrence::save(Operand operand) {
  const size_t offset = std::exchange(next_saved_, next_saved_ + round_up(operand.columns, 4));
  if (save_targets_ != nullptr) {
    recorder_.for_each_row(row::Save{operand.rows, save_targets_, static_cast<int>(operand.columns),
                                     static_cast<int>(offset)});
  }
  return {operand.rows, static_cast<int64_t>(offset)};
}

void Recurrence::convolve(Operand signal, const float* weights, size_t taps, size_t state) {
  launch(convolutions_[state] = {step_at(state), save(signal), weights,
                                 static_cast<int>(signal.columns), static_cast<int>(taps)});
}

void Recurrence::linear_attention(const LinearOperands& operands, size_t state, Rows output) {
  launch(rules_[state] = {step_at(state), save(operands.queries), save(operands.keys),
                          save(operands.values), save(operands.decays), save(operands.strengths),
                          output, static_cast<int>(rule_.key_heads),
                          static_cast<int>(rule_.key_run), static_cast<int>(rule_.key_size),
                          static_cast<int>(rule_.value_size)});
}

RecurrentStep Recurrence::step_at(size_t state) const {
  return {runs_, pieces_, static_cast<int64_t>(saved_.floats()), static_cast<int64_t>(state),
          static_cast<int64_t>(page_bytes_ / sizeof(float))};
}

void Recurrence::launch(const ConvolveParams& params) {
  const size_t warps =
      std::clamp<size_t>(recorder_.rows() / run_count_ / ConvolveParams::kWarpTokens, 1, 8);
  recorder_.launch({"convolve",
                    {ceil_div(params.channels, kWarpLanes), run_count_},
                    warps * kWarpLanes,
                    static_cast<size_t>(ConvolveParams::shared_bytes(static_cast<int>(warps)))},
                   params);
}

void Recurrence::launch(const LinearAttentionParams& params) {
  constexpr size_t kColumns = LinearAttentionParams::kColumns;
  const Launch launch{rule_.corrects ? "delta_rule" : "mamba2",
                      {rule_.values() / kColumns, run_count_},
                      kColumns * LinearAttentionParams::kColumnLanes,
                      LinearAttentionParams::kSharedBytes};
  const bool is_long = recorder_.rows() > run_count_ * LinearAttentionParams::kBatch;
  recorder_.launch(is_long ? recorder_.spread(launch) : launch, params);
}

// A step of its own, with nothing but the recurrent operations.
void Recurrence::replay_now(float* state, const std::vector<Piece>& pieces) {
  recorder_.begin();
  upload({{state, 0, static_cast<int>(pieces.size())}}, pieces);
  const auto launch_all = [&](auto& operations) {
    for (auto& [offset, params] : operations) {
      params.step = step_at(offset);
      launch(params);
    }
  };
  launch_all(convolutions_);
  launch_all(rules_);
  recorder_.submit(false);
  Device::get().wait();
}

}  // namespace reprise::cuda
