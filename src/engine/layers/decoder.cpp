#include "engine/layers/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

std::unique_ptr<Block> load_mixer(Loader& loader, const Site& site) {
  if (site.layer.mixer == arch::Mixer::kDeltaRule) return load_delta_rule(loader, site);
  if (site.layer.mixer == arch::Mixer::kConvolution) return load_convolution(loader, site);
  return load_attention(loader, site);
}

// Each running sequence holds its own recurrent state, so large states allow fewer.
size_t most_sequences(size_t state_bytes, size_t spare_bytes) {
  return std::clamp<size_t>(spare_bytes / 4 / std::max<size_t>(state_bytes, 1), 1, 64);
}

class Decoder final : public Engine {
 public:
  Decoder(arch::ModelSpec spec, const GgufFile& file, std::unique_ptr<Backend> backend)
      : spec_(std::move(spec)), backend_(std::move(backend)) {
    const size_t state_bytes = spec_.state_size() * sizeof(float);
    info_.vocabulary = file.texts("tokenizer.ggml.tokens").size();
    info_.max_context = spec_.context;
    info_.checkpoint.fixed_bytes = state_bytes;
    // Recurrent state cannot be moved to another position.
    info_.blends = state_bytes == 0;
    info_.verifies_drafts = true;
    info_.weight_bytes = load(file);
    backend_->describe(info_);
    info_.max_sequences = most_sequences(state_bytes, backend_->memory() - info_.weight_bytes);
    info_.context_bytes = info_.max_sequences * state_bytes;
    info_.host_bytes = info_.weight_bytes + info_.context_bytes;
  }

  const EngineInfo& info() const override { return info_; }

  std::unique_ptr<Sequence> resume(Prefix prefix, PageTable /*pages*/,
                                   PageTable checkpoint) override {
    return backend_->resume(spec_.state_size(), prefix.tokens.size(), checkpoint);
  }

  void step(std::span<const Slice> slices) override {
    Backend& ops = *backend_;
    Step step(ops, slices, info_.vocabulary, layers_.size(), {residual_, angles_});
    ops.look_up(embedding_, step.ids(), residual_);
    ops.scale(residual_, spec_.embedding_scale);
    ops.angles(spec_.rope, angles_);
    for (size_t index = 0; index < layers_.size() && !step.empty(); ++index) {
      step.enter(index);
      run(layers_[index].mixer, step);
      run(layers_[index].feed_forward, step);
    }
    ops.rms_norm(residual_, final_norm_, spec_.norm_epsilon, normed_);
    ops.project(normed_, {{unembedding_, logits_}});
    ops.scale(logits_, spec_.logit_scale);
    ops.emit(logits_);
    ops.finish();
  }

  void move(PagePlace from, PagePlace to, size_t count) override {
    backend_->move(from, to, count, ropes_);
  }

 private:
  struct NormedBlock {
    VectorId norm;
    std::unique_ptr<Block> block;
  };
  struct Layer {
    NormedBlock mixer, feed_forward;
  };

  size_t load(const GgufFile& file) {
    Loader loader(file, *backend_);
    const size_t width = spec_.width;
    embedding_ = loader.table("token_embd.weight", info_.vocabulary, width);
    residual_ = loader.buffer("residual", width);
    normed_ = loader.buffer("normed", width);
    update_ = loader.buffer("update", width);
    angles_ = loader.buffer("angles", spec_.rope.size());
    logits_ = loader.buffer("logits", info_.vocabulary);
    load_layers(loader);
    final_norm_ = loader.vector(spec_.final_norm + ".weight", width);
    unembedding_.matrix =
        loader.matrix(loader.has("output.weight") ? "output.weight" : "token_embd.weight",
                      info_.vocabulary, width);
    loader.ignore("rope_freqs.weight");
    for (size_t extra = 0; extra < spec_.draft_layers; ++extra)
      loader.ignore(fmt::format("blk.{}.", layers_.size() + extra));
    return loader.load();
  }

  void load_layers(Loader& loader) {
    size_t state = 0;
    for (const arch::LayerSpec& layer : spec_.layers) {
      const Site site{spec_,         layer, fmt::format("blk.{}.", layers_.size()),
                      ropes_.size(), state, angles_};
      const auto norm = [&](const std::string& name) {
        return loader.vector(site.prefix + name + ".weight", spec_.width);
      };
      Layer& loaded = layers_.emplace_back();
      loaded.mixer = {norm("attn_norm"), load_mixer(loader, site)};
      loaded.feed_forward = {norm(spec_.feed_forward_norm), load_feed_forward(loader, site)};
      state += spec_.state_size(layer.mixer);
      if (layer.mixer == arch::Mixer::kAttention)
        ropes_.push_back(layer.rotates ? &spec_.rope : nullptr);
    }
  }

  void run(const NormedBlock& half, Step& step) const {
    backend_->rms_norm(residual_, half.norm, spec_.norm_epsilon, normed_);
    half.block->run(step, normed_, update_);
    backend_->add(residual_, update_, spec_.residual_scale);
  }

  arch::ModelSpec spec_;
  std::unique_ptr<Backend> backend_;
  EngineInfo info_;
  TableId embedding_;
  std::vector<Layer> layers_;
  std::vector<const arch::Rope*> ropes_;  // For each layer that attends.
  VectorId final_norm_;
  Linear unembedding_;
  Tensor residual_, normed_, update_, angles_, logits_;
};

}  // namespace

std::unique_ptr<Engine> make_decoder(arch::ModelSpec spec, const GgufFile& file,
                                     std::unique_ptr<Backend> backend) {
  return std::make_unique<Decoder>(std::move(spec), file, std::move(backend));
}

}  // namespace reprise::layers
