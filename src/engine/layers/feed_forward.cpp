#include <optional>

#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

class SwigluBlock final : public Block {
 public:
  SwigluBlock(Loader& loader, const Site& site, const std::string& suffix, size_t inner)
      : gate_(loader.linear(site.prefix + "ffn_gate" + suffix, inner, site.spec.width)),
        up_(loader.linear(site.prefix + "ffn_up" + suffix, inner, site.spec.width)),
        down_(loader.linear(site.prefix + "ffn_down" + suffix, site.spec.width, inner)),
        gates_(loader.buffer("gates", inner)),
        ups_(loader.buffer("ups", inner)) {}

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    ops.project(input, {{gate_, gates_}, {up_, ups_}});
    ops.swiglu(gates_, ups_);
    ops.project(gates_, {{down_, output}});
  }

 private:
  Linear gate_, up_, down_;
  Tensor gates_, ups_;
};

ExpertWeights load_experts(Loader& loader, const Site& site) {
  const arch::ExpertSpec& spec = site.spec.experts;
  const size_t width = site.spec.width;
  const size_t rows = spec.count * spec.width;
  const auto name = [&](const char* part) { return site.prefix + "ffn_" + part + "_exps.weight"; };
  ExpertWeights weights;
  if (loader.has(name("gate_up"))) {
    weights.gate = loader.matrix(name("gate_up"), 2 * rows, width);
  } else {
    weights.gate = loader.matrix(name("gate"), rows, width);
    weights.up = loader.matrix(name("up"), rows, width);
  }
  weights.down = loader.matrix(name("down"), spec.count * width, spec.width);
  if (spec.gating == arch::Gating::kSigmoid)
    weights.choice_bias = loader.vector(site.prefix + "exp_probs_b.bias", spec.count);
  return weights;
}

class ExpertsBlock final : public Block {
 public:
  ExpertsBlock(Loader& loader, const Site& site)
      : spec_(site.spec.experts),
        router_(loader.linear(site.prefix + "ffn_gate_inp", spec_.count, site.spec.width)),
        weights_(load_experts(loader, site)),
        scores_(loader.buffer("scores", spec_.count)) {
    if (spec_.shared_width == 0) return;
    shared_.emplace(loader, site, "_shexp", spec_.shared_width);
    shared_output_ = loader.buffer("shared", site.spec.width);
    if (!spec_.gates_shared) return;
    shared_gate_ = {loader.linear(site.prefix + "ffn_gate_inp_shexp", 1, site.spec.width),
                    loader.buffer("shared gate", 1)};
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    if (spec_.gates_shared) {
      ops.project(input, {{router_, scores_}, shared_gate_});
    } else {
      ops.project(input, {{router_, scores_}});
    }
    ops.experts(spec_, weights_, input, scores_, output);
    if (!shared_) return;
    shared_->run(step, input, shared_output_);
    if (spec_.gates_shared) ops.sigmoid_gate(shared_output_, shared_gate_.output);
    ops.add(output, shared_output_, 1);
  }

 private:
  const arch::ExpertSpec& spec_;
  Linear router_;
  ExpertWeights weights_;
  Tensor scores_;
  std::optional<SwigluBlock> shared_;
  Tensor shared_output_;
  Projection shared_gate_;
};

}  // namespace

std::unique_ptr<Block> load_feed_forward(Loader& loader, const Site& site) {
  if (site.layer.has_experts) return std::make_unique<ExpertsBlock>(loader, site);
  return std::make_unique<SwigluBlock>(loader, site, "", site.spec.inner_width);
}

}  // namespace reprise::layers
