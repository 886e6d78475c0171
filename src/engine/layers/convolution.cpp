#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

// A short convolution between two gates.
class ConvolutionBlock final : public Block {
 public:
  ConvolutionBlock(Loader& loader, const Site& site) {
    const std::string name = site.prefix + "shortconv.";
    const size_t hidden_size = site.spec.hidden_size;
    input_ = loader.linear(name + "in_proj", 3 * hidden_size, hidden_size);
    output_ = loader.linear(name + "out_proj", hidden_size, hidden_size);
    convolution_ = loader.convolution(name + "conv.weight", hidden_size, site.spec.taps);
    projected_ = loader.buffer("projected", 3 * hidden_size);
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    const size_t hidden_size = input.size;
    const Tensor gate_before = projected_.columns(0, hidden_size);
    const Tensor gate_after = projected_.columns(hidden_size, hidden_size);
    const Tensor signal = projected_.columns(2 * hidden_size, hidden_size);
    ops.project(input, {{input_, projected_}});
    ops.multiply(signal, gate_before);
    ops.convolve(signal, convolution_);
    step.drop_finished({signal, gate_after});

    ops.multiply(signal, gate_after);
    ops.project(signal, {{output_, output}});
  }

 private:
  Linear input_, output_;
  Convolution convolution_;
  Tensor projected_;
};

}  // namespace

std::unique_ptr<Block> load_convolution(Loader& loader, const Site& site) {
  return std::make_unique<ConvolutionBlock>(loader, site);
}

}  // namespace reprise::layers
