#include "engine/cuda/cuda_backend.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"
#include "engine/build.h"
#include "engine/cuda/pages.h"

namespace reprise::cuda {
namespace {

using layers::Runs;
using layers::Tensor;
using layers::VectorId;

int size_of(Tensor tensor) {
  return static_cast<int>(tensor.size);
}

// Operations are recorded, and `emit` sets them all going.
class CudaBackend final : public layers::Backend {
 public:
  CudaBackend(Needs needs, Target target, EngineOptions options)
      : needs_(std::move(needs)),
        target_(std::move(target)),
        options_(std::move(options)),
        arena_(target_.device) {}

  void describe(EngineInfo& info) const override {
    const size_t experts = weights().host_expert_bytes();
    info.description = fmt::format(
        "cuda ({}, f16 pages{})", target_.info.name,
        experts > 0 ? fmt::format(", {} of experts in main memory", format_size(experts)) : "");
    info.kv_fingerprint = fmt::format("cuda {} {} {} {} {}", engine_build(), target_.info.name,
                                      target_.info.capability, ggml_version(), ggml_commit());
    info.page = needs_.layout.page();
    info.checkpoint = needs_.layout.checkpoint();
    info.max_step_tokens = fit_.step_tokens;
    info.efficient_tokens = fit_.step_tokens / 4;
    info.host_bytes = arena_.pinned_bytes();
    info.device_bytes = fit_.bytes - std::min(fit_.bytes, info.weight_bytes + info.context_bytes);
  }

  std::optional<std::string> failure() const override { return target_.device->failure(); }
  size_t memory() const override { return fit_.bytes; }

  layers::MatrixId matrix(const TensorView& source, layers::MatrixKind kind) override {
    return needs_.weights.add_matrix(source, kind);
  }
  layers::TableId table(const TensorView& source) override {
    return needs_.weights.add_table(source);
  }
  VectorId vector(std::vector<float> values) override {
    return needs_.weights.add_vector(std::move(values));
  }

  Tensor buffer(size_t columns, layers::BufferRows rows) override {
    needs_.buffers.push_back({columns, rows});
    return {needs_.buffers.size() - 1, 0, columns};
  }

  size_t load() override {
    fit_ = fit(needs_, target_.info, target_.free_bytes, options_, target_.most_step_tokens);
    if (const size_t bytes = weights().host_expert_bytes();
        target_.device != nullptr && bytes > usable_memory()) {
      throw Error(
          "{} of experts do not fit on the GPU, and there is {} of main memory; use a smaller "
          "model",
          format_size(bytes), format_size(usable_memory()));
    }
    needs_.weights.allocate(arena_);
    work_.emplace(target_.device, target_.info, needs_, fit_.step_tokens);
    if (target_.device != nullptr) weights().fill(options_.threads);
    return weights().device_bytes();
  }

  void reserve(size_t sequences) override { work_->recurrence.reserve(sequences); }

  std::unique_ptr<PageStore> make_pages(size_t count) override {
    return std::make_unique<Pages>(needs_.layout, count);
  }

  std::unique_ptr<Sequence> resume(size_t /*floats*/, size_t length,
                                   PageTable checkpoint) override {
    return work_->recurrence.resume(length, checkpoint);
  }

  void begin(std::span<const layers::StepToken> tokens) override {
    recorder().begin();
    tokens_.assign(tokens.begin(), tokens.end());
    is_short_ = tokens.size() <= 2 * layers::kMostSequences;
    work_->recurrence.begin(tokens);
    plan_tokens();
  }

  void narrow(std::span<const size_t> kept, std::span<const Tensor> live) override {
    const int* places = recorder().upload(std::vector<int>(kept.begin(), kept.end()));
    for (const Tensor& tensor : live) gather_rows(tensor, places, kept.size(), tensor);
    for (size_t t = 0; t < kept.size(); ++t) tokens_[t] = tokens_[kept[t]];
    tokens_.resize(kept.size());
    plan_tokens();
  }

  void emit(Tensor scores) override {
    scores_ = scores;
    recorder().submit(is_short_);
  }

  void finish() override {
    for (int t = 0; const layers::StepToken& token : tokens_) {
      if (token.logits != nullptr)
        target_.device->copy({token.logits, rows(scores_)[t], scores_.size * sizeof(float)});
      ++t;
    }
    target_.device->wait();
  }

  void sample(Tensor logits, std::span<Draw> draws) override {
    work_->sampler.run(rows(logits), draws);
  }

  void look_up(layers::TableId table, TokenSpan ids, Tensor output) override {
    const Matrix& matrix = weights()[table];
    const size_t threads = std::min<size_t>(round_up(size_t{4} * matrix.chunks, kWarpLanes), 256);
    recorder().launch({"look_up", {ids.size()}, threads},
                      LookUpParams{matrix, recorder().upload(Tokens(ids.begin(), ids.end())),
                                   rows(output), size_of(output)});
  }

  void take_embeddings(Tensor output) override {
    for (size_t first = 0, end = 1; first < tokens_.size(); first = end++) {
      const float* from = tokens_[first].embedding;
      if (from == nullptr) continue;
      while (end < tokens_.size() && tokens_[end].embedding == from + ((end - first) * output.size))
        ++end;
      recorder().copy({rows(output)[static_cast<int>(first)], from,
                       (end - first) * output.size * sizeof(float)});
    }
  }

  void gather(Tensor source, std::span<const size_t> indices, Tensor output) override {
    gather_rows(source, recorder().upload(std::vector<int>(indices.begin(), indices.end())),
                indices.size(), output);
  }

  void project(Tensor input, std::span<const layers::Projection> projections) override {
    MultiplyParams params{.input = prepare(input)};
    for (size_t index = 0; const auto& [linear, output] : projections)
      params.products.at(index++) = {weights()[linear.matrix], rows(output),
                                     weights()[linear.bias]};
    work_->products.multiply(params);
  }

  void project_heads(Runs input, layers::MatrixId matrix, Runs output) override {
    const auto head_rows = [&](Runs heads) {
      return Rows{rows(heads.first).first, static_cast<int64_t>(heads.period)};
    };
    const Rows from = head_rows(input);
    const Rows to = head_rows(output);
    recorder().set_rows(tokens_.size() * input.count);
    work_->products.multiply_heads({weights()[matrix], to},
                                   work_->products.prepare(from, input.first.size), input.count);
    recorder().set_rows(tokens_.size());
  }

  void rms_norm(Tensor input, VectorId weight, float epsilon, Tensor output) override {
    recorder().for_each_row(row::Norm{rows(input), rows(output), rows(weight), size_of(input),
                                      static_cast<int>(weights().size_of(weight)), epsilon});
  }

  void layer_norm(Tensor /*target*/, VectorId /*weight*/, VectorId /*bias*/,
                  float /*epsilon*/) override {
    throw Error("the cuda engine runs no encoder");
  }

  void activate(Tensor target, layers::Activation activation) override {
    constexpr std::array kFunctions = {row::Function::kSilu, row::Function::kGelu,
                                       row::Function::kTanh, row::Function::kSignedRoot};
    map(kFunctions.at(static_cast<size_t>(activation)), target, target);
  }
  void scale(Tensor target, float factor) override {
    if (factor != 1) map(row::Function::kScale, target, target, factor);
  }
  void add(Tensor target, Tensor addend, float factor) override {
    map(row::Function::kAdd, target, addend, factor);
  }
  void multiply(Tensor target, Tensor factors) override {
    map(row::Function::kMultiply, target, factors);
  }
  void add_vector(Tensor target, VectorId addend) override {
    recorder().for_each_row(
        row::Map{rows(target), rows(addend), row::Function::kAdd, size_of(target)});
  }
  void multiply_vector(Tensor target, VectorId factors) override {
    recorder().for_each_row(
        row::Map{rows(target), rows(factors), row::Function::kMultiply, size_of(target)});
  }
  void sum_runs(Tensor input, Tensor output) override {
    recorder().for_each_row(
        row::SumRuns{rows(input), rows(output), size_of(output), size_of(input) / size_of(output)});
  }
  void glu(arch::Glu kind, Tensor gate, Tensor up) override { map(function_of(kind), gate, up); }
  void sigmoid_gate(Tensor target, Tensor gate) override {
    if (gate.size == target.size) return map(row::Function::kSigmoidGate, target, gate);
    recorder().for_each_row(row::Map{rows(target), rows(gate), row::Function::kSigmoidOfRun,
                                     size_of(target), 1, size_of(target) / size_of(gate)});
  }

  void copy(Runs from, Runs to) override {
    recorder().for_each_row(row::CopyRuns{
        rows(from.first), rows(to.first), static_cast<int>(from.count), size_of(from.first),
        static_cast<int>(from.period), static_cast<int>(to.period)});
  }

  void angles(const arch::Rope& rope, Tensor output) override {
    if (rope.size() == 0) return;
    std::vector<row::Frequency> frequencies;
    for (size_t pair = 0; pair < rope.frequencies().size(); ++pair) {
      const double turns =
          std::fmod(std::abs(rope.frequencies()[pair]) / (2 * std::numbers::pi), 1);
      frequencies.push_back({static_cast<uint64_t>(std::ldexp(turns, 64)), rope.axes()[pair]});
    }
    std::vector<std::array<uint32_t, 3>> coordinates(tokens_.size());
    for (size_t t = 0; t < tokens_.size(); ++t)
      std::ranges::copy(tokens_[t].coordinates, coordinates[t].begin());
    recorder().for_each_row(
        row::Angles{rows(output), recorder().upload(frequencies), recorder().upload(coordinates),
                    static_cast<int>(frequencies.size()), static_cast<float>(rope.magnitude())});
  }

  void rotate(const arch::Rope& rope, Tensor angles, size_t head_size, Tensor heads) override {
    recorder().for_each_row(row::Rotate{
        rows(heads), rows(angles), size_of(heads), static_cast<int>(head_size),
        static_cast<int>(rope.size() / 2), rope.pairing() == arch::Pairing::kNeighbours ? 1 : 0});
  }

  void experts(const arch::ExpertSpec& /*spec*/, arch::Glu /*glu*/,
               const layers::ExpertWeights& layer, Tensor input, Tensor scores,
               Tensor output) override {
    work_->experts->run(layer, input.buffer == projected_buffer_ ? projected_ : prepare(input),
                        rows(scores), rows(output));
  }

  void store(layers::KvLayer layer, Tensor keys, Tensor values) override {
    work_->attention(layer).store(layer.index, rows(keys), rows(values));
  }

  void store_index(layers::KvLayer layer, Tensor keys) override {
    work_->full->store_index(layer.index, rows(keys));
  }

  void attend(const layers::AttentionCall& call, Tensor queries, Tensor output) override {
    Attention& attention = work_->attention(call.layer);
    if (call.index_queries.size > 0) attention.choose(call.layer.index, rows(call.index_queries));
    attention.attend(call.layer.index, call.scoring, weights()[call.sinks], rows(queries),
                     rows(output));
  }

  void convolve(Tensor target, layers::Convolution convolution) override {
    work_->recurrence.convolve(operand(target), weights()[convolution.weights],
                               weights().size_of(convolution.weights) / target.size,
                               convolution.state);
  }

  void linear_attention(const arch::LinearAttentionSpec& spec,
                        const layers::LinearAttentionInput& input, Tensor output) override {
    recorder().for_each_row(row::LinearGates{rows(input.steps), rows(input.strengths),
                                             weights()[input.rates], size_of(input.steps),
                                             spec.corrects ? 1 : 0});
    work_->recurrence.linear_attention(
        {operand(input.queries), operand(input.keys), operand(input.values), operand(input.steps),
         operand(input.strengths)},
        input.state, rows(output));
  }

 private:
  const Weights& weights() const { return needs_.weights; }
  Recorder& recorder() { return work_->recorder; }
  Rows rows(Tensor tensor) { return work_->rows(tensor); }
  // One row for all tokens.
  Rows rows(VectorId vector) const { return {const_cast<float*>(weights()[vector]), 0}; }
  Recurrence::Operand operand(Tensor tensor) { return {rows(tensor), tensor.size}; }

  void gather_rows(Tensor source, const int* indices, size_t count, Tensor target) {
    constexpr size_t kThreads = 256;
    recorder().launch({"gather", {ceil_div(source.size, 4 * kThreads)}, kThreads},
                      GatherParams{rows(source), rows(target), indices, static_cast<int>(count),
                                   size_of(source)});
  }

  void map(row::Function function, Tensor target, Tensor other, float factor = 1) {
    recorder().for_each_row(row::Map{rows(target), rows(other), function, size_of(target), factor});
    note_if_spent(other);
  }

  void note_if_spent(Tensor tensor) {
    if (tensor.is_spent) recorder().for_each_row(row::Spend{rows(tensor), size_of(tensor)});
  }

  Activations prepare(Tensor input) {
    projected_buffer_ = input.buffer;
    projected_ = work_->products.prepare(rows(input), input.size);
    note_if_spent(input);
    return projected_;
  }

  void plan_tokens() {
    recorder().set_rows(tokens_.size());
    if (work_->full) work_->full->plan(tokens_);
    if (work_->sliding) work_->sliding->plan(tokens_);
  }

  Needs needs_;
  Target target_;
  EngineOptions options_;
  Fit fit_;
  Arena arena_;
  std::optional<Workspace> work_;

  // Of the step.
  std::vector<layers::StepToken> tokens_;
  Tensor scores_;
  // The latest input of a product, which experts mostly share with their router.
  size_t projected_buffer_ = 0;
  Activations projected_;
  bool is_short_ = false;
};

}  // namespace

std::unique_ptr<layers::Backend> make_backend(Needs needs, Target target, EngineOptions options) {
  return std::make_unique<CudaBackend>(std::move(needs), std::move(target), std::move(options));
}

}  // namespace reprise::cuda
