// The two mixers whose heads each keep a matrix: Gated DeltaNet and Mamba2.
#include <cmath>
#include <vector>

#include "engine/layers/blocks.h"
#include "engine/layers/grouped_norm.h"

namespace reprise::layers {
namespace {

class DeltaRuleBlock final : public Block {
 public:
  DeltaRuleBlock(Loader& loader, const Site& site) : site_(site), spec_(site.spec.linear) {
    const std::string& name = site.prefix;
    const size_t heads = spec_.value_heads;
    projected_ = loader.buffer("projected", spec_.channels());
    gates_ = loader.buffer("gates", spec_.values());
    recalled_ = loader.buffer("mixed", spec_.values());
    convolution_ = loader.convolution(name + "ssm_conv1d.weight", spec_.channels(), site.spec.taps);
    rule_ = {.queries = projected_.columns(0, spec_.keys()),
             .keys = projected_.columns(spec_.keys(), spec_.keys()),
             .values = projected_.columns(2 * spec_.keys(), spec_.values()),
             .steps = loader.buffer("steps", heads),
             .strengths = loader.buffer("strengths", heads),
             .rates = loader.vector(name + "ssm_a", heads),
             .state = loader.state(spec_.key_size * spec_.values())};
    load_input(loader, "ssm_in", {rule_.queries, rule_.keys, rule_.values, gates_}, "attn_qkv_gate",
               {"attn_qkv", projected_}, {"attn_gate", gates_});
    load_input(loader, "ssm_ba", {rule_.strengths, rule_.steps}, "ssm_beta_alpha",
               {"ssm_beta", rule_.strengths}, {"ssm_alpha", rule_.steps});
    step_bias_ = loader.vector(name + "ssm_dt.bias", heads);
    output_ = loader.linear(name + "ssm_out", site.spec.hidden_size, spec_.values());
    norm_ = loader.vector(name + "ssm_norm.weight", spec_.value_size);
    // Keys get a length of 1, and queries one of 1 / sqrt(size). An RMS norm gives sqrt(size).
    const auto size = static_cast<float>(spec_.key_size);
    key_norm_ = loader.constant(1 / std::sqrt(size), spec_.key_size);
    query_norm_ = loader.constant(1 / size, spec_.key_size);
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    const float epsilon = site_.spec.norm_epsilon;
    const float length_epsilon = epsilon / static_cast<float>(spec_.key_size);
    ops.project(input.spent(), projections_);
    for (const auto& [from, to] : copies_) ops.copy(from, to);
    ops.convolve(projected_, convolution_);
    ops.activate(projected_, Activation::kSilu);
    ops.rms_norm(rule_.queries, query_norm_, length_epsilon, rule_.queries);
    ops.rms_norm(rule_.keys, key_norm_, length_epsilon, rule_.keys);
    ops.add_vector(rule_.steps, step_bias_);
    ops.linear_attention(spec_, rule_, recalled_);
    step.drop_finished({recalled_, gates_});

    ops.rms_norm(recalled_, norm_, epsilon, recalled_);
    if (spec_.has_sigmoid_gate) {
      ops.sigmoid_gate(recalled_, gates_.spent());
    } else {
      ops.glu(arch::Glu::kSilu, gates_, recalled_.spent());
    }
    ops.project((spec_.has_sigmoid_gate ? recalled_ : gates_).spent(), {{output_, output}});
  }

 private:
  using Named = std::pair<const char*, Tensor>;

  // Files have two matrices of the input apart, or `fused` one after the other, or `interleaved`
  // with each key head's share of all `parts` together.
  void load_input(Loader& loader, const char* interleaved, std::initializer_list<Tensor> parts,
                  const char* fused, Named first, Named second) {
    const std::string& name = site_.prefix;
    const size_t columns = site_.spec.hidden_size;
    const size_t rows = first.second.size + second.second.size;
    if (loader.has(name + interleaved + ".weight")) {
      const Tensor all = loader.buffer(interleaved, rows);
      projections_.push_back({loader.linear(name + interleaved, rows, columns), all});
      for (size_t offset = 0; const Tensor& part : parts) {
        const Runs to = part.parts(spec_.key_heads);
        copies_.emplace_back(all.parts(spec_.key_heads).columns(offset, to.period), to);
        offset += to.period;
      }
      return;
    }
    loader.split(
        name + fused,
        {{name + first.first, first.second.size}, {name + second.first, second.second.size}},
        columns);
    for (const auto& [own, tensor] : {first, second})
      projections_.push_back({loader.linear(name + own, tensor.size, columns), tensor});
  }

  Site site_;
  const arch::LinearAttentionSpec& spec_;
  std::vector<Projection> projections_;
  std::vector<std::pair<Runs, Runs>> copies_;
  Linear output_;
  Convolution convolution_;
  VectorId step_bias_, norm_, key_norm_, query_norm_;
  Tensor projected_, gates_, recalled_;
  LinearAttentionInput rule_;
};

class Mamba2Block final : public Block {
 public:
  Mamba2Block(Loader& loader, const Site& site)
      : spec_(site.spec.linear),
        norm_(loader, site.prefix + "ssm_norm", spec_.key_heads, spec_.values() / spec_.key_heads,
              site.spec.norm_epsilon) {
    const std::string name = site.prefix + "ssm_";
    const size_t heads = spec_.value_heads;
    projected_ = loader.buffer("projected", spec_.channels());
    gates_ = loader.buffer("gates", spec_.values());
    recalled_ = loader.buffer("mixed", spec_.values());
    convolution_ = loader.convolution(name + "conv1d.weight", spec_.channels(), site.spec.taps);
    bias_ = loader.optional_vector(name + "conv1d.bias", spec_.channels());
    scan_ = {.queries = projected_.columns(spec_.values() + spec_.keys(), spec_.keys()),
             .keys = projected_.columns(spec_.values(), spec_.keys()),
             .values = projected_.columns(0, spec_.values()),
             .steps = loader.buffer("steps", heads),
             .strengths = loader.buffer("strengths", heads),
             .rates = loader.vector(name + "a", 1, heads),
             .state = loader.state(spec_.key_size * spec_.values())};
    const std::vector<MatrixId> inputs = loader.matrices(
        name + "in.weight", {spec_.values(), spec_.channels(), heads}, site.spec.hidden_size);
    projections_ = {{{inputs[0]}, gates_},
                    {{inputs[1]}, projected_},
                    {{inputs[2], loader.vector(name + "dt.bias", heads)}, scan_.steps}};
    std::vector<float> skips;
    for (const float skip : loader.floats(name + "d", heads, 1))
      skips.insert(skips.end(), spec_.value_size, skip);
    skips_ = loader.vector(std::move(skips));
    output_ = loader.linear(name + "out", site.spec.hidden_size, spec_.values());
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    ops.project(input.spent(), projections_);
    ops.convolve(projected_, convolution_);
    if (bias_) ops.add_vector(projected_, *bias_);
    ops.activate(projected_, Activation::kSilu);
    ops.linear_attention(spec_, scan_, recalled_);
    step.drop_finished({recalled_, gates_, scan_.values});

    ops.multiply_vector(scan_.values, skips_);
    ops.add(recalled_, scan_.values.spent(), 1);
    ops.glu(arch::Glu::kSilu, gates_, recalled_.spent());
    norm_.run(ops, gates_, gates_);
    ops.project(gates_.spent(), {{output_, output}});
  }

 private:
  const arch::LinearAttentionSpec& spec_;
  GroupedNorm norm_;
  std::vector<Projection> projections_;
  Linear output_;
  Convolution convolution_;
  std::optional<VectorId> bias_;
  VectorId skips_;
  Tensor projected_, gates_, recalled_;
  LinearAttentionInput scan_;
};

}  // namespace

std::unique_ptr<Block> load_delta_rule(Loader& loader, const Site& site) {
  return std::make_unique<DeltaRuleBlock>(loader, site);
}

std::unique_ptr<Block> load_mamba2(Loader& loader, const Site& site) {
  return std::make_unique<Mamba2Block>(loader, site);
}

}  // namespace reprise::layers
