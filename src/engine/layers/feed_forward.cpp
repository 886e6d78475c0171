#include <cmath>
#include <optional>

#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

class GluBlock final : public Block {
 public:
  GluBlock(Loader& loader, const Site& site, const std::string& suffix, size_t inner)
      : glu_(site.spec.glu),
        gate_(loader.linear(site.prefix + "ffn_gate" + suffix, inner, site.spec.hidden_size)),
        up_(loader.linear(site.prefix + "ffn_up" + suffix, inner, site.spec.hidden_size)),
        down_(loader.linear(site.prefix + "ffn_down" + suffix, site.spec.hidden_size, inner)),
        gates_(loader.buffer("gates", inner)),
        ups_(loader.buffer("ups", inner)) {}

  void run(Step& step, Tensor input, Tensor output) const override {
    step.backend().project(input.spent(), {gate(), up()});
    finish(step.backend(), output);
  }

  // For a block that has further projections of the same input.
  Projection gate() const { return {gate_, gates_}; }
  Projection up() const { return {up_, ups_}; }
  void finish(Backend& ops, Tensor output) const {
    ops.glu(glu_, gates_, ups_);
    ops.project(gates_.spent(), {{down_, output}});
  }

 private:
  arch::Glu glu_;
  Linear gate_, up_, down_;
  Tensor gates_, ups_;
};

ExpertWeights load_experts(Loader& loader, const Site& site) {
  const arch::ExpertSpec& spec = site.spec.experts;
  const size_t hidden_size = site.spec.hidden_size;
  const size_t rows = spec.count * spec.intermediate_size;
  const auto name = [&](const char* part, const char* kind = "weight") {
    return site.prefix + "ffn_" + part + "_exps." + kind;
  };
  const auto matrix = [&](const char* part, size_t height, size_t columns) {
    return loader.matrix(name(part), height, columns, MatrixKind::kExperts);
  };
  ExpertWeights weights;
  if (loader.has(name("gate_up"))) {
    weights.gate = matrix("gate_up", 2 * rows, hidden_size);
  } else {
    weights.gate = matrix("gate", rows, hidden_size);
    weights.up = matrix("up", rows, hidden_size);
  }
  weights.down = matrix("down", spec.count * hidden_size, spec.intermediate_size);
  if (spec.gating == arch::Gating::kSigmoid)
    weights.choice_bias = loader.vector(site.prefix + "exp_probs_b.bias", spec.count);
  if (spec.is_beside_dense) weights.scales = loader.vector(name("down", "scale"), spec.count);
  if (spec.has_biases) {
    weights.gate_bias = loader.vector(name("gate", "bias"), spec.intermediate_size, spec.count);
    weights.up_bias = loader.vector(name("up", "bias"), spec.intermediate_size, spec.count);
    weights.down_bias = loader.vector(name("down", "bias"), hidden_size, spec.count);
  }
  return weights;
}

class ExpertsBlock final : public Block {
 public:
  ExpertsBlock(Loader& loader, const Site& site)
      : spec_(site.spec.experts),
        glu_(site.spec.glu),
        router_(loader.linear(site.prefix + "ffn_gate_inp", spec_.count, site.spec.hidden_size)),
        weights_(load_experts(loader, site)),
        scores_(loader.buffer("scores", spec_.count)) {
    if (spec_.shared_intermediate_size == 0) return;
    shared_.emplace(loader, site, "_shexp", spec_.shared_intermediate_size);
    shared_output_ = loader.buffer("shared", site.spec.hidden_size);
    if (!spec_.gates_shared) return;
    shared_gate_ = {loader.linear(site.prefix + "ffn_gate_inp_shexp", 1, site.spec.hidden_size),
                    loader.buffer("shared gate", 1)};
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    run(step, input, input, output);
  }

  /// With a shared expert, the two inputs are the same.
  void run(Step& step, Tensor router_input, Tensor input, Tensor output) const {
    Backend& ops = step.backend();
    const Projection router{router_, scores_};
    if (!shared_) {
      ops.project(router_input, {router});
    } else if (spec_.gates_shared) {
      ops.project(input, {router, shared_->gate(), shared_->up(), shared_gate_});
    } else {
      ops.project(input, {router, shared_->gate(), shared_->up()});
    }
    ops.experts(spec_, glu_, weights_, input, scores_, output);
    if (!shared_) return;
    shared_->finish(ops, shared_output_);
    if (spec_.gates_shared) ops.sigmoid_gate(shared_output_, shared_gate_.output);
    ops.add(output, shared_output_, 1);
  }

 private:
  const arch::ExpertSpec& spec_;
  arch::Glu glu_;
  Linear router_;
  ExpertWeights weights_;
  Tensor scores_;
  std::optional<GluBlock> shared_;
  Tensor shared_output_;
  Projection shared_gate_;
};

// Gemma 4's experts. They and their router read the residual through norms of their own, and their
// result and the dense one are normalised before they are added.
class DenseAndExpertsBlock final : public Block {
 public:
  DenseAndExpertsBlock(Loader& loader, const Site& site)
      : site_(site),
        dense_(loader, site, "", site.layer.intermediate_size),
        experts_(loader, site) {
    const size_t hidden_size = site.spec.hidden_size;
    router_norm_ = loader.vector(site.prefix + "ffn_gate_inp.scale", hidden_size);
    input_norm_ = loader.vector(site.prefix + "pre_ffw_norm_2.weight", hidden_size);
    dense_norm_ = loader.vector(site.prefix + "post_ffw_norm_1.weight", hidden_size);
    routed_norm_ = loader.vector(site.prefix + "post_ffw_norm_2.weight", hidden_size);
    input_ = loader.buffer("experts' input", hidden_size);
    routed_ = loader.buffer("routed", hidden_size);
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    const float epsilon = site_.spec.norm_epsilon;
    dense_.run(step, input, output);
    ops.rms_norm(output, dense_norm_, epsilon, output);

    ops.rms_norm(site_.residual, router_norm_, epsilon, routed_);
    ops.scale(routed_, 1 / std::sqrt(static_cast<float>(routed_.size)));
    ops.rms_norm(site_.residual, input_norm_, epsilon, input_);
    experts_.run(step, routed_, input_, routed_);
    ops.rms_norm(routed_, routed_norm_, epsilon, routed_);
    ops.add(output, routed_, 1);
  }

 private:
  Site site_;
  GluBlock dense_;
  ExpertsBlock experts_;
  VectorId router_norm_, input_norm_, dense_norm_, routed_norm_;
  Tensor input_;
  Tensor routed_;  // The router's input, and then the experts' result.
};

}  // namespace

std::unique_ptr<Block> load_feed_forward(Loader& loader, const Site& site) {
  if (!site.layer.has_experts)
    return std::make_unique<GluBlock>(loader, site, "", site.layer.intermediate_size);
  if (site.spec.experts.is_beside_dense)
    return std::make_unique<DenseAndExpertsBlock>(loader, site);
  return std::make_unique<ExpertsBlock>(loader, site);
}

}  // namespace reprise::layers
