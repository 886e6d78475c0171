#include "engine/native/cpu_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "engine/build.h"
#include "engine/layers/blend_ops.h"
#include "engine/native/attention.h"
#include "engine/native/blend_ops.h"
#include "engine/native/experts.h"
#include "engine/native/kv_pages.h"
#include "engine/native/recurrence.h"

namespace reprise::native {
namespace {

using layers::Runs;
using layers::Tensor;
using layers::VectorId;

float softplus(float x) {
  return x > 20 ? x : std::log1p(std::exp(x));
}

// Operations on each token alone are queued, and run as one parallel loop when an operation needs
// several tokens. So a token's row goes through all of them while it is in the processor's cache.
class CpuBackend final : public layers::Backend, layers::BlendOps {
 public:
  CpuBackend(const KvLayout& layout, size_t most_tokens, size_t threads, Weights weights,
             size_t memory)
      : kernels_(weights.kernels()),
        layout_(layout),
        most_tokens_(most_tokens),
        memory_(memory),
        shared_pool_(ThreadPool::shared(threads)),
        weights_(std::move(weights)) {
    if (layout.full.layers > 0) full_.emplace(layout_.full, kernels_, pool_);
    if (layout.sliding.layers > 0) sliding_.emplace(layout_.sliding, kernels_, pool_);
  }

  void describe(EngineInfo& info) const override {
    const char* type = ggml_type_name(layout_.full.type);
    info.description = fmt::format("native ({}, {} thread{}, {} pages)", kernels_.name,
                                   pool_.size(), pool_.size() == 1 ? "" : "s", type);
    info.kv_fingerprint = fmt::format("native {} {} {} {} {}", engine_build(), kernels_.name, type,
                                      ggml_version(), ggml_commit());
    info.page = layout_.page();
    info.mapped_bytes = weights_.mapped_bytes();
    info.checkpoint = layout_.checkpoint();
    info.max_step_tokens = most_tokens_;
    info.efficient_tokens = most_tokens_ / 4;
    info.host_bytes = info.weight_bytes + info.context_bytes;
  }

  size_t memory() const override { return memory_; }
  layers::BlendOps* blend_ops() override { return this; }

  layers::MatrixId matrix(const TensorView& source, layers::MatrixKind /*kind*/) override {
    return weights_.add_matrix(source);
  }
  layers::TableId table(const TensorView& source) override { return weights_.add_table(source); }
  VectorId vector(std::vector<float> values) override {
    return weights_.add_vector(std::move(values));
  }

  Tensor buffer(size_t columns, layers::BufferRows /*rows*/) override {
    buffers_.emplace_back(most_tokens_, columns);
    return {buffers_.size() - 1, 0, columns};
  }

  size_t load() override {
    // The heads of latent attention are rounded together.
    const size_t heads = layout_.full.is_latent ? layout_.full.heads : 0;
    quantized_.emplace(most_tokens_, std::max(weights_.most_columns(), heads * kMaxHeadSize),
                       kernels_);
    return weights_.load(pool_);
  }

  std::unique_ptr<PageStore> make_pages(size_t count) override {
    return std::make_unique<KvPages>(layout_, count);
  }

  std::unique_ptr<Sequence> resume(size_t floats, size_t length, PageTable checkpoint) override {
    return recurrence_.resume(floats, length, checkpoint);
  }

  void begin(std::span<const layers::StepToken> tokens) override {
    weights_.prepare();
    queued_.clear();
    tokens_.assign(tokens.begin(), tokens.end());
    plan_attention();
    recurrence_.begin(tokens);
  }

  void narrow(std::span<const size_t> kept, std::span<const Tensor> live) override {
    run_queued();
    for (size_t t = 0; t < kept.size(); ++t) {
      if (kept[t] == t) continue;
      tokens_[t] = tokens_[kept[t]];
      for (const Tensor& tensor : live)
        std::copy_n(rows(tensor)[kept[t]], tensor.size, rows(tensor)[t]);
    }
    tokens_.resize(kept.size());
    plan_attention();
  }

  void emit(Tensor scores) override {
    queue([=, this](size_t t) {
      if (tokens_[t].logits != nullptr)
        std::copy_n(rows(scores)[t], scores.size, tokens_[t].logits);
    });
  }

  void finish() override {
    run_queued();
    weights_.confirm();
  }

  void sample(Tensor logits, std::span<Draw> draws) override {
    pool_.run(draws.size(), [&](size_t index, size_t /*thread*/) {
      draws[index].run(row(logits, draws[index].row));
    });
  }

  void look_up(layers::TableId table, TokenSpan ids, Tensor output) override {
    queue([=, this](size_t t) {
      weights_[table].read_row(static_cast<size_t>(ids[t]), rows(output)[t]);
    });
  }

  void take_embeddings(Tensor output) override {
    queue([=, this](size_t t) {
      if (tokens_[t].embedding != nullptr)
        std::copy_n(tokens_[t].embedding, output.size, rows(output)[t]);
    });
  }

  void gather(Tensor source, std::span<const size_t> indices, Tensor output) override {
    queue([=, this](size_t t) {
      std::copy_n(rows(source)[indices[t]], source.size, rows(output)[t]);
    });
  }

  void project(Tensor input, std::span<const layers::Projection> projections) override {
    products_.clear();
    for (const auto& [linear, output] : projections) {
      products_.push_back({weights_[linear.matrix], tokens_.size(), rows(input),
                           quantized_->from(0, input.size), rows(output)});
    }
    if (std::ranges::any_of(products_, &Matrix::quantized, &Product::matrix))
      queue([=, this](size_t t) { quantized_->write(t, rows(input)[t], input.size); });
    run_queued();
    if (!tokens_.empty()) native::multiply(products_, kernels_, pool_);
    for (const auto& [linear, output] : projections) {
      if (linear.bias) add_vector(output, *linear.bias);
    }
  }

  void project_heads(Runs input, layers::MatrixId id, Runs output) override {
    const Matrix& matrix = weights_[id];
    const size_t size = input.first.size;
    // Each head's rows start a tile.
    const size_t count = hwy::RoundUpTo(tokens_.size(), kTileTokens);
    if (matrix.quantized()) {
      queue([=, this](size_t t) {
        for (size_t head = 0; head < input.count; ++head)
          quantized_->write((head * count) + t, rows(input[head])[t], size);
      });
    }
    run_queued();
    products_.clear();
    for (size_t head = 0; head < input.count && count > 0; ++head) {
      products_.push_back({matrix.part(head, input.count), tokens_.size(), rows(input[head]),
                           quantized_->from(head * count, size), rows(output[head])});
    }
    native::multiply(products_, kernels_, pool_);
  }

  void rms_norm(Tensor input, VectorId weight, float epsilon, Tensor output) override {
    queue([=, this](size_t t) {
      const std::vector<float>& factors = weights_[weight];
      for (size_t at = 0; at < input.size; at += factors.size()) {
        kernels_.rms_norm(rows(input)[t] + at, factors.data(), epsilon, factors.size(),
                          rows(output)[t] + at);
      }
    });
  }

  void layer_norm(Tensor target, VectorId weight, VectorId bias, float epsilon) override {
    queue([=, this](size_t t) {
      const std::span values = row(target, t);
      const float sum = std::reduce(values.begin(), values.end());
      const float mean = sum / static_cast<float>(values.size());
      for (float& value : values) value -= mean;
    });
    rms_norm(target, weight, epsilon, target);
    add_vector(target, bias);
  }

  void activate(Tensor target, layers::Activation activation) override {
    queue([=, this](size_t t) {
      const std::span values = row(target, t);
      if (activation == layers::Activation::kSilu) {
        kernels_.sigmoid_gate(values.data(), values.data(), values.size());
      } else if (activation == layers::Activation::kGelu) {
        kernels_.gelu(values.data(), values.size());
      } else if (activation == layers::Activation::kTanh) {
        kernels_.tanh(values.data(), values.size());
      } else {
        for (float& value : values) value = std::copysign(std::sqrt(std::abs(value)), value);
      }
    });
  }

  void scale(Tensor target, float factor) override {
    if (factor == 1) return;
    queue([=, this](size_t t) { native::scale(row(target, t), factor); });
  }

  void add(Tensor target, Tensor addend, float factor) override {
    queue([=, this](size_t t) {
      native::add(rows(target)[t], rows(addend)[t], target.size, factor);
    });
  }

  void multiply(Tensor target, Tensor factors) override {
    queue([=, this](size_t t) {
      std::ranges::transform(row(target, t), row(factors, t), rows(target)[t], std::multiplies());
    });
  }

  void add_vector(Tensor target, VectorId addend) override {
    queue([=, this](size_t t) {
      native::add(rows(target)[t], weights_[addend].data(), target.size);
    });
  }

  void multiply_vector(Tensor target, VectorId factors) override {
    queue([=, this](size_t t) {
      std::ranges::transform(row(target, t), weights_[factors], rows(target)[t], std::multiplies());
    });
  }

  void sum_runs(Tensor input, Tensor output) override {
    queue([=, this](size_t t) {
      for (size_t run = 0; run < output.size; ++run) {
        const std::span values = row(input.parts(output.size)[run], t);
        rows(output)[t][run] = std::reduce(values.begin(), values.end());
      }
    });
  }

  void glu(arch::Glu kind, Tensor gate, Tensor up) override {
    queue([=, this](size_t t) { kernels_.glu(kind, rows(gate)[t], rows(up)[t], gate.size); });
  }

  void sigmoid_gate(Tensor target, Tensor gate) override {
    queue([=, this](size_t t) {
      if (gate.size == target.size)
        return kernels_.sigmoid_gate(rows(target)[t], rows(gate)[t], target.size);
      for (size_t run = 0; run < gate.size; ++run)
        native::scale(row(target.parts(gate.size)[run], t), sigmoid(rows(gate)[t][run]));
    });
  }

  void copy(Runs from, Runs to) override {
    queue([=, this](size_t t) {
      for (size_t run = 0; run < from.count; ++run)
        std::ranges::copy(row(from[run], t), rows(to[run])[t]);
    });
  }

  void angles(const arch::Rope& rope, Tensor output) override {
    queue([=, this, &rope](size_t t) { rope.angles(tokens_[t].coordinates, rows(output)[t]); });
  }

  void rotate(const arch::Rope& rope, Tensor angles, size_t head_size, Tensor heads) override {
    queue([=, this, &rope](size_t t) {
      for (size_t at = 0; at < heads.size; at += head_size)
        rope.rotate(rows(angles)[t], rows(heads)[t] + at);
    });
  }

  void experts(const arch::ExpertSpec& spec, arch::Glu glu, const layers::ExpertWeights& weights,
               Tensor input, Tensor scores, Tensor output) override {
    if (!experts_) experts_.emplace(spec, glu, input.size, most_tokens_, kernels_, pool_);
    const Experts::Layer layer{.gate = weights_[weights.gate],
                               .up = weights_[weights.up.value_or(weights.gate)],
                               .down = weights_[weights.down],
                               .is_fused = !weights.up && has_up(glu),
                               .choice_bias = values_of(weights.choice_bias),
                               .scales = values_of(weights.scales),
                               .gate_bias = values_of(weights.gate_bias),
                               .up_bias = values_of(weights.up_bias),
                               .down_bias = values_of(weights.down_bias)};
    queue([&](size_t t) {
      experts_->route(layer, t, rows(scores)[t], rows(input)[t]);
      std::ranges::fill(row(output, t), 0);
    });
    run_queued();
    experts_->run(layer, tokens_.size(), rows(input), rows(output));
  }

  void store(layers::KvLayer layer, Tensor keys, Tensor values) override {
    queue([=, this](size_t t) {
      const PagePlace place{
          (layer.slides ? layout_.sliding : layout_.full).view_of(tokens_[t]).pages,
          tokens_[t].place.position};
      attention_of(layer).store(layer.index, place, rows(keys)[t], rows(values)[t]);
    });
  }

  void store_index(layers::KvLayer layer, Tensor keys) override {
    queue(
        [=, this](size_t t) { full_->store_index(layer.index, tokens_[t].place, rows(keys)[t]); });
    run_queued();  // Other tokens choose by them.
  }

  void attend(const layers::AttentionCall& call, Tensor queries, Tensor output) override {
    Attention& attention = attention_of(call.layer);
    queue([&](size_t t) {
      attention.choose(call.layer.index, t, rows(call.index_queries)[t]);
      attention.scale(rows(queries)[t], call.scoring, tokens_[t].place.position);
    });
    run_queued();
    attention.run(call.layer.index, buffers_[queries.buffer]);
    queue([=, this, &attention, sinks = values_of(call.sinks)](size_t t) {
      attention.collect(t, sinks, rows(output)[t]);
    });
  }

  void convolve(Tensor target, layers::Convolution convolution) override {
    const VectorId weights = convolution.weights;
    constexpr size_t kChannels = 512;
    const size_t channels = target.size;
    const size_t taps = weights_[weights].size() / channels;
    const auto run = [=, this](auto operands, size_t tokens, float* history, size_t part) {
      const size_t first = part * kChannels;
      kernels_.convolve({.signal = operands[0].from(0, first),
                         .tokens = tokens,
                         .channels = std::min(kChannels, channels - first),
                         .taps = taps,
                         .weights = {&weights_[weights][first], channels},
                         .history = {history + first, channels}});
    };
    recur({convolution.state, (taps - 1) * channels, ceil_div(channels, kChannels), run}, {target});
  }

  void linear_attention(const arch::LinearAttentionSpec& spec,
                        const layers::LinearAttentionInput& input, Tensor output) override {
    queue([=, this, &spec](size_t t) {
      for (size_t head = 0; head < spec.value_heads; ++head) {
        float& step = rows(input.steps)[t][head];
        float& strength = rows(input.strengths)[t][head];
        step = softplus(step);
        strength = spec.corrects ? sigmoid(strength) : step;
        step = std::exp(weights_[input.rates][head] * step);
      }
    });
    const auto run = [this, &spec](auto operands, size_t tokens, float* heads, size_t head) {
      const size_t key = head / spec.key_run % spec.key_heads * spec.key_size;
      const size_t value = head * spec.value_size;
      kernels_.linear_attention({.queries = operands[0].from(0, key),
                                 .keys = operands[1].from(0, key),
                                 .values = operands[2].from(0, value),
                                 .outputs = operands[3].from(0, value),
                                 .decays = operands[4].from(0, head),
                                 .strengths = operands[5].from(0, head),
                                 .corrects = spec.corrects,
                                 .tokens = tokens,
                                 .key_size = spec.key_size,
                                 .value_size = spec.value_size,
                                 .state = heads + (value * spec.key_size)});
    };
    recur({input.state, spec.key_size * spec.values(), spec.value_heads, run},
          {input.queries, input.keys, input.values, output, input.steps, input.strengths});
  }

 private:
  void move(PagePlace from, PagePlace to, size_t count,
            std::span<const arch::Rope* const> ropes) override {
    move_state(from, to, count, layout_.full, ropes, kernels_, pool_);
  }

  void measure_deviations(layers::KvLayer layer, Tensor values, size_t first, size_t end,
                          std::span<float> deviations) override {
    queue([=, this](size_t t) {
      const PagePlace& place = tokens_[t].place;
      if (t >= first && t < end)
        deviations[place.position] =
            deviation(rows(values)[t], place, layer.index, layout_.full, kernels_);
    });
  }

  void add_attention_mass(layers::KvLayer layer, Tensor queries, size_t first, size_t end,
                          std::span<float> mass) override {
    run_queued();
    attention_of(layer).add_mass(layer.index, buffers_[queries.buffer], first, end - first, mass);
  }

  Strided rows(Tensor tensor) const { return buffers_[tensor.buffer].from(0, tensor.offset); }
  std::span<float> row(Tensor tensor, size_t t) const { return {rows(tensor)[t], tensor.size}; }
  void queue(std::function<void(size_t)> operation) { queued_.push_back(std::move(operation)); }

  void run_queued() {
    if (queued_.empty()) return;
    for_each_in_runs(pool_, tokens_.size(), [&](size_t t) {
      for (const auto& operation : queued_) operation(t);
    });
    queued_.clear();
  }

  void recur(const Recurrence::Operation& operation, std::initializer_list<Tensor> tensors) {
    run_queued();
    std::vector<Recurrence::Operand> operands;
    for (const Tensor& tensor : tensors) operands.push_back({rows(tensor), tensor.size});
    recurrence_.run(operation, operands);
  }

  std::span<const float> values_of(std::optional<VectorId> vector) {
    return vector ? weights_[*vector] : std::span<const float>();
  }

  Attention& attention_of(layers::KvLayer layer) { return layer.slides ? *sliding_ : *full_; }

  std::vector<Attention::View> views_of(const KvGroup& group) const {
    std::vector<Attention::View> views;
    views.reserve(tokens_.size());
    for (const layers::StepToken& token : tokens_) views.push_back({group.view_of(token)});
    return views;
  }

  void plan_attention() {
    if (full_) full_->plan(views_of(layout_.full));
    if (sliding_) sliding_->plan(views_of(layout_.sliding));
  }

  const Kernels& kernels_;
  KvLayout layout_;
  size_t most_tokens_;
  size_t memory_;
  std::shared_ptr<ThreadPool> shared_pool_;
  ThreadPool& pool_ = *shared_pool_;
  Weights weights_;
  std::optional<Attention> full_, sliding_;
  Recurrence recurrence_{layout_.page().bytes, pool_};
  std::optional<Experts> experts_;
  std::vector<Rows> buffers_;
  std::optional<QuantizedRows> quantized_;

  // Of the step.
  std::vector<layers::StepToken> tokens_;
  std::vector<std::function<void(size_t)>> queued_;
  std::vector<Product> products_;
};

}  // namespace

std::unique_ptr<layers::Backend> make_backend(const KvLayout& layout, size_t most_tokens,
                                              size_t threads, Weights weights, size_t memory) {
  return std::make_unique<CpuBackend>(layout, most_tokens, threads, std::move(weights), memory);
}

}  // namespace reprise::native
