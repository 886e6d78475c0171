#include "engine/cuda/recurrence.h"

#include <algorithm>
#include <utility>

#include "engine/cuda/pages.h"

namespace reprise::cuda {

class Recurrence::State final : public Sequence {
 public:
  State(Recurrence& owner, size_t length, PageTable checkpoint)
      : owner_(owner), memory_(owner.borrow(owner.state_bytes_)), length_(length) {
    if (length == 0) {
      Device::get().zero(memory_.get(), owner.state_bytes_);
    } else {
      copy(Direction::kFromPages, checkpoint);
    }
  }

  float* data() const { return reinterpret_cast<float*>(memory_.get()); }

  bool save_checkpoint(PageTable pages, size_t length) override {
    if (length < length_ || length > length_ + saved_tokens_) return false;
    if (const Piece piece = settle(length); piece.count > 0) owner_.replay_now(data(), piece);
    copy(Direction::kToPages, pages);
    return true;
  }

  /// Returns the piece that replays the saved tokens before `length`, and forgets the rest.
  Piece settle(size_t length) {
    const Piece piece{.saved = reinterpret_cast<float*>(saved_.get()),
                      .count = static_cast<int>(length - std::exchange(length_, length)),
                      .commits = 1};
    if (saved_) owner_.replayed_.push_back(std::exchange(saved_, nullptr));
    saved_tokens_ = 0;
    return piece;
  }

  void advance(size_t tokens) { length_ += tokens; }

  /// Returns where the operands of so many tokens go, which the state does not take yet.
  float* defer(size_t tokens) {
    saved_ = owner_.borrow(std::bit_ceil(tokens) * owner_.saved_floats_ * sizeof(float));
    saved_tokens_ = tokens;
    return reinterpret_cast<float*>(saved_.get());
  }

 private:
  void copy(Direction direction, PageTable pages) const {
    const Device& device = Device::get();
    for (const Copy& each :
         copies_of(direction, pages, owner_.page_bytes_, 0, {memory_.get(), owner_.state_bytes_}))
      device.copy(each);
    device.order_transfers();
  }

  Recurrence& owner_;
  Memory memory_;
  size_t length_;  // The tokens that `memory_` has seen.
  Memory saved_;
  size_t saved_tokens_ = 0;
};

Recurrence::Recurrence(Recorder& recorder, const arch::ModelSpec& spec, size_t page_bytes)
    : recorder_(recorder),
      rule_(spec.delta_rule),
      state_bytes_(spec.state_size() * sizeof(float)),
      page_bytes_(page_bytes) {
  for (const arch::LayerSpec& layer : spec.layers) {
    if (layer.mixer == arch::Mixer::kConvolution) saved_floats_ += spec.width;
    if (layer.mixer == arch::Mixer::kDeltaRule)
      saved_floats_ += 2 * (rule_.channels() + round_up(rule_.value_heads, 4));
  }
}

Memory Recurrence::borrow(size_t bytes) {
  auto node = spare_.extract(bytes);
  Memory memory = node ? std::move(node.mapped()) : Device::get().allocate(bytes);
  return {memory.get(),
          [this, bytes, memory](std::byte* /*address*/) { spare_.emplace(bytes, memory); }};
}

void Recurrence::reserve(size_t sequences) {
  const Memory all = Device::get().allocate(sequences * state_bytes_);
  for (size_t i = 0; all && i < sequences; ++i)
    spare_.emplace(state_bytes_, Memory(all, all.get() + (i * state_bytes_)));
}

std::unique_ptr<Sequence> Recurrence::resume(size_t length, PageTable checkpoint) {
  if (state_bytes_ == 0) return std::make_unique<Sequence>();
  return std::make_unique<State>(*this, length, checkpoint);
}

void Recurrence::upload(const std::vector<RecurrentRun>& runs, const std::vector<Piece>& pieces) {
  runs_ = recorder_.upload(runs);
  pieces_ = recorder_.upload(pieces);
  run_count_ = runs.size();
}

void Recurrence::begin(std::span<const layers::StepToken> tokens) {
  if (state_bytes_ == 0) return;
  replayed_.clear();
  next_saved_ = 0;
  std::vector<RecurrentRun> runs;
  std::vector<Piece> pieces;
  std::vector<float*> targets;
  for (size_t first = 0, end = 0; first < tokens.size(); first = end) {
    while (end < tokens.size() && tokens[end].sequence == tokens[first].sequence) ++end;
    auto& state = dynamic_cast<State&>(*tokens[first].sequence);
    const auto first_piece = static_cast<int>(pieces.size());
    if (const Piece replay = state.settle(tokens[first].place.position); replay.count > 0)
      pieces.push_back(replay);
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
    if (tokens[end - 1].is_guess) {
      float* saved = state.defer(end - first);
      targets.resize(tokens.size());
      for (size_t t = first; t < end; ++t) targets[t] = saved + ((t - first) * saved_floats_);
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

void Recurrence::delta_rule(const DeltaRuleOperands& operands, size_t state, Rows output) {
  launch(rules_[state] = {step_at(state), save(operands.queries), save(operands.keys),
                          save(operands.values), save(operands.decays), save(operands.strengths),
                          output, static_cast<int>(rule_.key_heads),
                          static_cast<int>(rule_.key_size),
                          static_cast<int64_t>(rule_.value_size)});
}

RecurrentStep Recurrence::step_at(size_t state) const {
  return {runs_, pieces_, static_cast<int64_t>(saved_floats_), static_cast<int64_t>(state),
          static_cast<int64_t>(page_bytes_ / sizeof(float))};
}

void Recurrence::launch(const ConvolveParams& params) {
  constexpr size_t kThreads = 64;
  recorder_.launch({"convolve", {ceil_div(params.channels, kThreads), run_count_}, kThreads},
                   params);
}

void Recurrence::launch(const DeltaRuleParams& params) {
  constexpr size_t kColumns = DeltaRuleParams::kColumns;
  recorder_.launch({"delta_rule",
                    {rule_.values() / kColumns, run_count_},
                    kColumns * DeltaRuleParams::kColumnLanes,
                    DeltaRuleParams::kSharedBytes},
                   params);
}

// A step of its own, with nothing but the recurrent operations.
void Recurrence::replay_now(float* state, const Piece& piece) {
  recorder_.begin();
  upload({{state, 0, 1}}, {piece});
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
