#include "engine/layers/layer_inputs.h"

#include <cmath>
#include <numbers>

namespace reprise::layers {
namespace {

class LayerInputBlock final : public Block {
 public:
  LayerInputBlock(Loader& loader, const Site& site, Tensor own)
      : own_(own),
        gate_(loader.linear(site.prefix + "inp_gate", own.size, site.spec.hidden_size)),
        output_(loader.linear(site.prefix + "proj", site.spec.hidden_size, own.size)),
        gates_(loader.buffer("gates", own.size)) {}

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    ops.project(input, {{gate_, gates_}});
    ops.glu(arch::Glu::kGelu, gates_, own_);
    ops.project(gates_, {{output_, output}});
  }

 private:
  Tensor own_;
  Linear gate_, output_;
  Tensor gates_;
};

}  // namespace

LayerInputs::LayerInputs(Loader& loader, const arch::ModelSpec& spec, size_t vocabulary)
    : spec_(spec) {
  const size_t columns = (spec.layers.size() + spec.further_layers) * spec.layer_input_size;
  table_ = loader.table("per_layer_token_embd.weight", vocabulary, columns);
  projection_ = loader.linear("per_layer_model_proj", columns, spec.hidden_size);
  norm_ = loader.vector("per_layer_proj_norm.weight", spec.layer_input_size);
  inputs_ = loader.buffer("layer inputs", columns);
  looked_up_ = loader.buffer("looked up", columns);
}

void LayerInputs::compute(Step& step, Tensor embeddings) const {
  Backend& ops = step.backend();
  ops.project(embeddings, {{projection_, inputs_}});
  ops.scale(inputs_, 1 / std::sqrt(static_cast<float>(spec_.hidden_size)));
  ops.rms_norm(inputs_, norm_, spec_.norm_epsilon, inputs_);
  ops.look_up(table_, step.ids(), looked_up_);
  ops.add(inputs_, looked_up_, std::sqrt(static_cast<float>(spec_.layer_input_size)));
  ops.scale(inputs_, 1 / std::numbers::sqrt2_v<float>);
}

std::unique_ptr<Block> LayerInputs::load_block(Loader& loader, const Site& site,
                                               size_t index) const {
  const size_t size = spec_.layer_input_size;
  return std::make_unique<LayerInputBlock>(loader, site, inputs_.columns(index * size, size));
}

}  // namespace reprise::layers
