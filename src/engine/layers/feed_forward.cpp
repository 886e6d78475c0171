#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

class GluBlock final : public Block {
 public:
  GluBlock(Loader& loader, const Site& site, const std::string& suffix, size_t inner)
      : glu_(site.spec.glu),
        down_(loader.linear(site.prefix + "ffn_down" + suffix, site.spec.hidden_size, inner)),
        gates_(loader.buffer("gates", inner)),
        ups_(has_up(glu_) ? loader.buffer("ups", inner) : gates_) {
    const auto linear = [&](const char* name) {
      return loader.linear(site.prefix + name + suffix, inner, site.spec.hidden_size);
    };
    if (has_up(glu_)) projections_.push_back({linear("ffn_gate"), gates_});
    projections_.push_back({linear("ffn_up"), ups_});
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    step.backend().project(input.spent(), projections_);
    finish(step.backend(), output);
  }

  // For a block that has further projections of the same input.
  const std::vector<Projection>& projections() const { return projections_; }
  void finish(Backend& ops, Tensor output) const {
    ops.glu(glu_, gates_, ups_);
    ops.project(gates_.spent(), {{down_, output}});
  }

 private:
  arch::Glu glu_;
  std::vector<Projection> projections_;
  Linear down_;
  Tensor gates_, ups_;
};

ExpertWeights load_experts(Loader& loader, const Site& site) {
  const arch::ExpertSpec& spec = site.spec.experts;
  const size_t hidden_size = site.spec.expert_input_size();
  const size_t rows = spec.count * spec.intermediate_size;
  const auto name = [&](const char* part, const char* kind = "weight") {
    return site.prefix + "ffn_" + part + "_exps." + kind;
  };
  const auto matrix = [&](const char* part, size_t height, size_t columns) {
    return loader.matrix(name(part), height, columns, MatrixKind::kExperts);
  };
  ExpertWeights weights;
  if (!has_up(site.spec.glu)) {
    weights.gate = matrix("up", rows, hidden_size);
  } else if (loader.has(name("gate_up"))) {
    weights.gate = matrix("gate_up", 2 * rows, hidden_size);
  } else {
    weights.gate = matrix("gate", rows, hidden_size);
    weights.up = matrix("up", rows, hidden_size);
  }
  weights.down = matrix("down", spec.count * hidden_size, spec.intermediate_size);
  if (spec.gating == arch::Gating::kSigmoid)
    weights.choice_bias = loader.vector(site.prefix + "exp_probs_b.bias", spec.count);
  if (spec.is_beside_dense || spec.weight_scale != 1) {
    std::vector<float> scales = spec.is_beside_dense
                                    ? loader.floats(name("down", "scale"), 1, spec.count)
                                    : std::vector(spec.count, 1.0F);
    for (float& scale : scales) scale *= spec.weight_scale;
    weights.scales = loader.vector(std::move(scales));
  }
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
        weights_(load_experts(loader, site)),
        scores_(loader.buffer("scores", spec_.count)) {
    const auto project = [&](const char* name, Tensor output) {
      projections_.push_back(
          {loader.linear(site.prefix + name, output.size, site.spec.hidden_size), output});
      return output;
    };
    project("ffn_gate_inp", scores_);
    if (spec_.latent_size > 0) {
      latent_ = project("ffn_latent_down", loader.buffer("latent", spec_.latent_size));
      latent_output_ = loader.buffer("latent output", spec_.latent_size);
      latent_up_ =
          loader.linear(site.prefix + "ffn_latent_up", site.spec.hidden_size, latent_.size);
    }
    if (spec_.shared_intermediate_size == 0) return;
    shared_.emplace(loader, site, "_shexp", spec_.shared_intermediate_size);
    std::ranges::copy(shared_->projections(), std::back_inserter(projections_));
    shared_output_ = loader.buffer("shared", site.spec.hidden_size);
    if (spec_.gates_shared)
      shared_gate_ = project("ffn_gate_inp_shexp", loader.buffer("shared gate", 1));
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    run(step, input, input, output);
  }

  /// With a shared expert, the two inputs are the same.
  void run(Step& step, Tensor router_input, Tensor input, Tensor output) const {
    Backend& ops = step.backend();
    ops.project(router_input, projections_);
    if (spec_.latent_size > 0) {
      ops.experts(spec_, glu_, weights_, latent_, scores_, latent_output_);
      ops.project(latent_output_.spent(), {{latent_up_, output}});
    } else {
      ops.experts(spec_, glu_, weights_, input, scores_, output);
    }
    if (!shared_) return;
    shared_->finish(ops, shared_output_);
    if (spec_.gates_shared) ops.sigmoid_gate(shared_output_, shared_gate_);
    ops.add(output, shared_output_, 1);
  }

 private:
  const arch::ExpertSpec& spec_;
  arch::Glu glu_;
  std::vector<Projection> projections_;
  ExpertWeights weights_;
  Tensor scores_;
  std::optional<GluBlock> shared_;
  Tensor shared_output_, shared_gate_;
  Linear latent_up_;
  Tensor latent_, latent_output_;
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
