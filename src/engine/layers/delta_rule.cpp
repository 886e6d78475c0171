#include <cmath>

#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

class DeltaRuleBlock final : public Block {
 public:
  DeltaRuleBlock(Loader& loader, const Site& site) : site_(site), spec_(site.spec.delta_rule) {
    const std::string& name = site.prefix;
    const size_t hidden_size = site.spec.hidden_size;
    const size_t heads = spec_.value_heads;
    loader.split(name + "attn_qkv_gate",
                 {{name + "attn_qkv", spec_.channels()}, {name + "attn_gate", spec_.values()}},
                 hidden_size);
    loader.split(name + "ssm_beta_alpha", {{name + "ssm_beta", heads}, {name + "ssm_alpha", heads}},
                 hidden_size);
    mix_ = loader.linear(name + "attn_qkv", spec_.channels(), hidden_size);
    gate_ = loader.linear(name + "attn_gate", spec_.values(), hidden_size);
    step_ = {loader.matrix(name + "ssm_alpha.weight", heads, hidden_size),
             loader.vector(name + "ssm_dt.bias", heads)};
    strength_ = loader.linear(name + "ssm_beta", heads, hidden_size);
    output_ = loader.linear(name + "ssm_out", hidden_size, spec_.values());
    taps_ = loader.taps(name + "ssm_conv1d.weight", spec_.channels(), site.spec.taps);
    norm_ = loader.vector(name + "ssm_norm.weight", spec_.value_size);
    // Keys get a length of 1, and queries one of 1 / sqrt(size). An RMS norm gives sqrt(size).
    const auto size = static_cast<float>(spec_.key_size);
    key_norm_ = loader.constant(1 / std::sqrt(size), spec_.key_size);
    query_norm_ = loader.constant(1 / size, spec_.key_size);

    projected_ = loader.buffer("projected", spec_.channels());
    gates_ = loader.buffer("gates", spec_.values());
    recalled_ = loader.buffer("mixed", spec_.values());
    rule_ = {.queries = projected_.columns(0, spec_.keys()),
             .keys = projected_.columns(spec_.keys(), spec_.keys()),
             .values = projected_.columns(2 * spec_.keys(), spec_.values()),
             .steps = loader.buffer("steps", heads),
             .strengths = loader.buffer("strengths", heads),
             .rates = loader.vector(name + "ssm_a", heads)};
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    const float epsilon = site_.spec.norm_epsilon;
    const float length_epsilon = epsilon / static_cast<float>(spec_.key_size);
    ops.project(
        input.spent(),
        {{mix_, projected_}, {gate_, gates_}, {step_, rule_.steps}, {strength_, rule_.strengths}});
    ops.convolve(projected_, taps_, site_.state);
    ops.activate(projected_, Activation::kSilu);
    ops.rms_norm(rule_.queries, query_norm_, length_epsilon, rule_.queries);
    ops.rms_norm(rule_.keys, key_norm_, length_epsilon, rule_.keys);
    ops.delta_rule(spec_, rule_, site_.state + ((site_.spec.taps - 1) * spec_.channels()),
                   recalled_);
    step.drop_finished({recalled_, gates_});

    ops.rms_norm(recalled_, norm_, epsilon, recalled_);
    ops.glu(arch::Glu::kSilu, gates_, recalled_.spent());
    ops.project(gates_.spent(), {{output_, output}});
  }

 private:
  Site site_;
  const arch::DeltaRuleSpec& spec_;
  Linear mix_, gate_, step_, strength_, output_;
  VectorId taps_, norm_, key_norm_, query_norm_;
  Tensor projected_, gates_, recalled_;
  DeltaRuleInput rule_;
};

}  // namespace

std::unique_ptr<Block> load_delta_rule(Loader& loader, const Site& site) {
  return std::make_unique<DeltaRuleBlock>(loader, site);
}

}  // namespace reprise::layers
