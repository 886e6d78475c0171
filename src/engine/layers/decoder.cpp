#include "engine/layers/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "engine/layers/blend_ops.h"
#include "engine/layers/blocks.h"
#include "engine/layers/layer_inputs.h"

namespace reprise::layers {
namespace {

std::unique_ptr<Block> load_mixer(Loader& loader, const Site& site) {
  if (site.layer.mixer == arch::Mixer::kDeltaRule) return load_delta_rule(loader, site);
  if (site.layer.mixer == arch::Mixer::kConvolution) return load_convolution(loader, site);
  return load_attention(loader, site);
}

// Each running sequence holds its own recurrent state, so large states allow fewer.
size_t most_sequences(size_t state_bytes, size_t spare_bytes) {
  return std::clamp<size_t>(spare_bytes / 4 / std::max<size_t>(state_bytes, 1), 1, kMostSequences);
}

class Decoder final : public Engine {
 public:
  Decoder(arch::ModelSpec spec, const GgufFile& file, std::unique_ptr<Backend> backend)
      : spec_(std::move(spec)), backend_(std::move(backend)) {
    const size_t state_bytes = spec_.state_size() * sizeof(float);
    info_.vocabulary = file.texts("tokenizer.ggml.tokens").size();
    info_.weight_bytes = load(file);
    info_.max_context = spec_.context;
    info_.saves_past_checkpoints = state_bytes == 0;
    info_.takes_snapshots = true;
    info_.verifies_drafts = true;
    info_.takes_any_image = true;
    info_.max_sequences = most_sequences(state_bytes, backend_->memory() - info_.weight_bytes);
    info_.context_bytes = info_.max_sequences * state_bytes;
    backend_->reserve(info_.max_sequences);
    backend_->describe(info_);
    info_.checkpoint.fixed_bytes = state_bytes;
    // Recurrent state cannot be moved to another position, and a window is not in a passage's
    // pages.
    info_.blends = backend_->blend_ops() != nullptr && !info_.checkpoint.needed();
  }

  const EngineInfo& info() const override { return info_; }

  std::unique_ptr<PageStore> make_pages(size_t count) override {
    return backend_->make_pages(count);
  }

  std::unique_ptr<Sequence> resume(Prefix prefix, PageTable /*pages*/,
                                   PageTable checkpoint) override {
    return backend_->resume(spec_.state_size(), prefix.tokens.size(), checkpoint);
  }

  void submit(std::span<const Slice> slices) override {
    Backend& ops = *backend_;
    Step step(ops, slices, logits_.size, stateful_layers_,
              {residual_, angles_, sliding_angles_, inputs_ ? inputs_->tensor() : Tensor()});
    ops.look_up(embedding_, step.ids(), residual_);
    ops.scale(residual_, spec_.embedding_scale);
    ops.take_embeddings(residual_);
    ops.angles(spec_.attention.rope, angles_);
    ops.angles(spec_.sliding.rope, sliding_angles_);
    if (inputs_) inputs_->compute(step, residual_);
    for (size_t index = 0; index < layers_.size() && !step.empty(); ++index) {
      step.enter(index);
      for (const NormedBlock& block : layers_[index].blocks) run(block, step);
      ops.scale(residual_, layers_[index].scale);
    }
    ops.rms_norm(residual_, final_norm_, spec_.norm_epsilon, spec_.embeds ? logits_ : normed_);
    if (spec_.embeds) return ops.emit(logits_);
    ops.project(normed_, {{unembedding_, logits_}});
    ops.scale(logits_, spec_.logit_scale);
    if (spec_.logit_cap != 0) {
      ops.scale(logits_, 1 / spec_.logit_cap);
      ops.activate(logits_, Activation::kTanh);
      ops.scale(logits_, spec_.logit_cap);
    }
    ops.emit(logits_);
  }

  std::optional<std::string> failure() const override { return backend_->failure(); }
  void wait() override { backend_->finish(); }
  void sample(std::span<Draw> draws) override { backend_->sample(logits_, draws); }

  void move(PagePlace from, PagePlace to, size_t count) override {
    backend_->blend_ops()->move(from, to, count, ropes_);
  }

 private:
  struct NormedBlock {
    std::optional<VectorId> norm;
    std::unique_ptr<Block> block;
    std::optional<VectorId> post_norm;
  };
  struct Layer {
    std::vector<NormedBlock> blocks;
    KvLayer kv;
    float scale = 1;
  };

  size_t load(const GgufFile& file) {
    Loader loader(file, *backend_);
    const size_t hidden_size = spec_.hidden_size;
    embedding_ = loader.table("token_embd.weight", info_.vocabulary, hidden_size);
    residual_ = loader.buffer("residual", hidden_size);
    normed_ = loader.buffer("normed", hidden_size);
    update_ = loader.buffer("update", hidden_size);
    angles_ = loader.buffer("angles", spec_.attention.rope.size());
    sliding_angles_ = loader.buffer("sliding angles", spec_.sliding.rope.size());
    if (spec_.layer_input_size > 0) inputs_.emplace(loader, spec_, info_.vocabulary);
    logits_ = loader.buffer("logits", spec_.embeds ? hidden_size : info_.vocabulary,
                            BufferRows::kOutputs);
    load_layers(loader);
    final_norm_ = loader.vector(spec_.final_norm + ".weight", hidden_size);
    if (spec_.embeds) {
      info_.embedding_size = hidden_size;
      loader.ignore("output.weight");
    } else {
      unembedding_.matrix =
          loader.matrix(loader.has("output.weight") ? "output.weight" : "token_embd.weight",
                        info_.vocabulary, hidden_size);
    }
    loader.ignore("rope_freqs.weight");
    for (size_t extra = 0; extra < spec_.draft_layers; ++extra)
      loader.ignore(fmt::format("blk.{}.", layers_.size() + extra));
    return loader.load();
  }

  void load_layers(Loader& loader) {
    size_t state = 0;
    KvLayer next_full;
    KvLayer next_sliding{.slides = true};
    for (const arch::LayerSpec& layer : spec_.layers) {
      KvLayer& next = layer.slides ? next_sliding : next_full;
      layers_.push_back(
          load_layer(loader, {spec_, layer, fmt::format("blk.{}.", layers_.size()),
                              layer.kv_source ? layers_[*layer.kv_source].kv : next, state,
                              layer.slides ? sliding_angles_ : angles_, residual_}));
      state += spec_.state_size(layer.mixer);
      if (!layer.kv_source) stateful_layers_ = layers_.size();
      if (!layer.stores_kv()) continue;
      ++next.index;
      if (!layer.slides) ropes_.push_back(layer.rotates ? &spec_.attention.rope : nullptr);
    }
  }

  Layer load_layer(Loader& loader, const Site& site) const {
    const auto norm = [&](const std::string& name) {
      return loader.vector(site.prefix + name + ".weight", spec_.hidden_size);
    };
    const auto post_norm = [&](const char* name) {
      return spec_.has_post_norms ? std::optional(norm(name)) : std::nullopt;
    };
    Layer layer{.kv = site.kv};
    layer.blocks.push_back(
        {norm("attn_norm"), load_mixer(loader, site), post_norm("post_attention_norm")});
    layer.blocks.push_back({norm(spec_.feed_forward_norm), load_feed_forward(loader, site),
                            post_norm("post_ffw_norm")});
    if (inputs_) {
      layer.blocks.push_back(
          {std::nullopt, inputs_->load_block(loader, site, layers_.size()), norm("post_norm")});
    }
    if (spec_.scales_layers) layer.scale = loader.number(site.prefix + "layer_output_scale.weight");
    return layer;
  }

  void run(const NormedBlock& part, Step& step) const {
    if (part.norm) backend_->rms_norm(residual_, *part.norm, spec_.norm_epsilon, normed_);
    part.block->run(step, part.norm ? normed_ : residual_, update_);
    if (part.post_norm) backend_->rms_norm(update_, *part.post_norm, spec_.norm_epsilon, update_);
    backend_->add(residual_, update_, spec_.residual_scale);
  }

  arch::ModelSpec spec_;
  std::unique_ptr<Backend> backend_;
  EngineInfo info_;
  TableId embedding_;
  std::vector<Layer> layers_;
  size_t stateful_layers_ = 0;
  std::optional<LayerInputs> inputs_;
  std::vector<const arch::Rope*> ropes_;  // For each layer whose keys are in pages.
  VectorId final_norm_;
  Linear unembedding_;
  Tensor residual_, normed_, update_, angles_, sliding_angles_, logits_;
};

}  // namespace

std::unique_ptr<Engine> make_decoder(arch::ModelSpec spec, const GgufFile& file,
                                     std::unique_ptr<Backend> backend) {
  return std::make_unique<Decoder>(std::move(spec), file, std::move(backend));
}

}  // namespace reprise::layers
