#include "engine/layers/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "engine/layers/blend_ops.h"
#include "engine/layers/connection.h"
#include "engine/layers/draft_head.h"
#include "engine/layers/layer_inputs.h"
#include "engine/layers/ngram_embedding.h"

namespace reprise::layers {
namespace {

std::unique_ptr<Block> load_mixer(Loader& loader, const Site& site) {
  if (site.layer.mixer == arch::Mixer::kDeltaRule) return load_delta_rule(loader, site);
  if (site.layer.mixer == arch::Mixer::kConvolution) return load_convolution(loader, site);
  if (site.layer.mixer == arch::Mixer::kMamba2) return load_mamba2(loader, site);
  if (site.spec.attention.latent.kv_rank > 0) return load_latent_attention(loader, site);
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
    info_.has_draft_head = head_.has_value();
    if (head_) info_.kv_fingerprint += " with its draft head";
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
    Step step(ops, slices, logits_.size, stateful_layers_, carried_);
    embed(step);
    ops.angles(spec_.sliding.rope, sliding_angles_);
    if (block_start_) {
      ops.copy(angles_, block_angles_);
      ops.convolve(block_angles_, *block_start_);
    }
    if (inputs_) inputs_->compute(step, residual_);
    for (size_t index = 0; index < layers_.size() && !step.empty(); ++index) {
      step.enter(index);
      if (spec_.layers[index].embeds_ngrams) ngrams_->add(ops, slices);
      for (const auto& [connection, block] : layers_[index].blocks) {
        block->run(step, connection->read(ops), update_);
        connection->write(ops, update_);
      }
      ops.scale(residual_, layers_[index].scale);
    }
    Tensor hidden = final_->read(ops);
    if (head_) {
      ops.copy(std::exchange(hidden, head_->hidden()), head_->hidden());
      step.enter(layers_.size());
      head_->remember(step, slices);
    }
    emit(hidden);
  }

  bool can_draft(const Sequence& sequence, size_t position) const override {
    return head_ && head_->can_draft(sequence, position);
  }

  void draft(std::span<const Slice> slices) override {
    Step step(*backend_, slices, logits_.size, 0, {});
    embed(step);
    emit(head_->draft(step, slices));
    backend_->finish();
  }

  std::optional<std::string> failure() const override { return backend_->failure(); }
  void wait() override { backend_->finish(); }
  void sample(std::span<Draw> draws) override { backend_->sample(logits_, draws); }

  void move(PagePlace from, PagePlace to, size_t count) override {
    backend_->blend_ops()->move(from, to, count, ropes_);
  }

 private:
  struct ConnectedBlock {
    std::unique_ptr<Connection> connection;
    std::unique_ptr<Block> block;
  };
  struct Layer {
    std::vector<ConnectedBlock> blocks;
    KvLayer kv;
    float scale = 1;
  };

  void embed(Step& step) {
    Backend& ops = *backend_;
    const Tensor embeddings = spec_.streams > 1 ? update_ : residual_;
    ops.look_up(embedding_, step.ids(), embeddings);
    ops.scale(embeddings, spec_.embedding_scale);
    ops.take_embeddings(embeddings);
    if (spec_.streams > 1)
      ops.copy(embeddings.repeated(spec_.streams), residual_.parts(spec_.streams));
    if (head_) head_->take_embeddings(ops);
    ops.angles(spec_.attention.rope, angles_);
  }

  void emit(Tensor hidden) {
    Backend& ops = *backend_;
    if (spec_.embeds) {
      ops.copy(hidden, logits_);
      return ops.emit(logits_);
    }
    ops.project(hidden, {{unembedding_, logits_}});
    ops.scale(logits_, spec_.logit_scale);
    if (spec_.logit_cap != 0) {
      ops.scale(logits_, 1 / spec_.logit_cap);
      ops.activate(logits_, Activation::kTanh);
      ops.scale(logits_, spec_.logit_cap);
    }
    ops.emit(logits_);
  }

  size_t load(const GgufFile& file) {
    Loader loader(file, *backend_);
    const size_t hidden_size = spec_.hidden_size;
    embedding_ = loader.table("token_embd.weight", info_.vocabulary, hidden_size);
    residual_ = loader.buffer("residual", spec_.streams * hidden_size);
    update_ = loader.buffer("update", hidden_size);
    angles_ = loader.buffer("angles", spec_.attention.rope.size());
    sliding_angles_ = loader.buffer("sliding angles", spec_.sliding.rope.size());
    if (spec_.attention.indexer.head_size > 0) {
      block_angles_ = loader.buffer("block angles", angles_.size);
      block_start_ = loader.delay(arch::IndexerSpec::kBlockTokens - 1, angles_.size);
    }
    if (spec_.layer_input_size > 0) inputs_.emplace(loader, spec_, info_.vocabulary);
    logits_ = loader.buffer("logits", spec_.embeds ? hidden_size : info_.vocabulary,
                            BufferRows::kOutputs);
    load_layers(loader);
    const Site top{.spec = spec_, .residual = residual_};
    final_ = spec_.streams > 1 ? load_hyper_connection(loader, top, "output_hc", false)
                               : load_norms(loader, top, spec_.final_norm);
    if (spec_.embeds) {
      info_.embedding_size = hidden_size;
      loader.ignore("output.weight");
    } else {
      unembedding_.matrix =
          loader.matrix(loader.has("output.weight") ? "output.weight" : "token_embd.weight",
                        info_.vocabulary, hidden_size);
    }
    carried_ = {residual_,
                angles_,
                sliding_angles_,
                stream_shares(loader, spec_),
                inputs_ ? inputs_->tensor() : Tensor(),
                head_ ? head_->hidden() : Tensor()};

    loader.ignore("rope_freqs.weight");
    if (spec_.ngrams.head_size > 0) loader.ignore("per_layer_token_embd.");
    for (size_t extra = 0; extra < spec_.further_layers; ++extra)
      loader.ignore(fmt::format("blk.{}.", layers_.size() + extra));
    if (loader.state(0) != spec_.state_size())
      throw std::logic_error("the layers do not take the recurrent state that their spec says");
    return loader.load();
  }

  Site site_of(const arch::LayerSpec& layer, KvLayer kv) const {
    return {spec_,
            layer,
            fmt::format("blk.{}.", layers_.size()),
            kv,
            layer.slides ? sliding_angles_ : angles_,
            block_angles_,
            residual_};
  }

  void load_layers(Loader& loader) {
    KvLayer next_full;
    KvLayer next_sliding{.slides = true};
    for (const arch::LayerSpec& layer : spec_.layers) {
      KvLayer& next = layer.slides ? next_sliding : next_full;
      layers_.push_back(load_layer(
          loader, site_of(layer, layer.kv_source ? layers_[*layer.kv_source].kv : next)));
      if (layer.keeps_state()) stateful_layers_ = layers_.size();
      if (!layer.stores_kv()) continue;
      ++next.index;
      if (!layer.slides) ropes_.push_back(layer.rotates ? &spec_.attention.rope : nullptr);
    }
    if (!spec_.draft_head) return;
    head_.emplace(loader, site_of(*spec_.draft_head, next_full));
    stateful_layers_ = layers_.size() + 1;
  }

  Layer load_layer(Loader& loader, const Site& site) {
    const auto connect = [&](const char* hyper, const std::string& before, const char* after) {
      if (spec_.streams > 1) return load_hyper_connection(loader, site, hyper);
      return load_norms(loader, site, before, spec_.has_post_norms ? after : "");
    };
    Layer layer{.kv = site.kv};
    if (site.layer.embeds_ngrams) ngrams_.emplace(loader, site);
    if (site.layer.mixer != arch::Mixer::kNone) {
      layer.blocks.push_back(
          {connect("hc_attn", "attn_norm", "post_attention_norm"), load_mixer(loader, site)});
    }
    if (site.layer.has_feed_forward) {
      layer.blocks.push_back({connect("hc_ffn", spec_.feed_forward_norm, "post_ffw_norm"),
                              load_feed_forward(loader, site)});
    }
    if (inputs_) {
      layer.blocks.push_back({load_norms(loader, site, "", "post_norm"),
                              inputs_->load_block(loader, site, layers_.size())});
    }
    if (spec_.scales_layers) layer.scale = loader.number(site.prefix + "layer_output_scale.weight");
    return layer;
  }

  arch::ModelSpec spec_;
  std::unique_ptr<Backend> backend_;
  EngineInfo info_;
  TableId embedding_;
  std::vector<Layer> layers_;
  size_t stateful_layers_ = 0;
  std::optional<LayerInputs> inputs_;
  std::vector<const arch::Rope*> ropes_;  // For each layer whose keys are in pages.
  std::optional<NgramEmbedding> ngrams_;
  std::optional<DraftHead> head_;
  std::optional<Convolution> block_start_;
  std::unique_ptr<Connection> final_;
  Linear unembedding_;
  Tensor residual_, update_, angles_, sliding_angles_, block_angles_, logits_;
  std::vector<Tensor> carried_;
};

}  // namespace

arch::ModelSpec spec_for(const GgufFile& file, const EngineOptions& options) {
  arch::ModelSpec spec = arch::ModelSpec::read(file);
  if (!options.draft_head || options.draft_tokens == 0) spec.draft_head.reset();
  return spec;
}

std::unique_ptr<Engine> make_decoder(arch::ModelSpec spec, const GgufFile& file,
                                     std::unique_ptr<Backend> backend) {
  return std::make_unique<Decoder>(std::move(spec), file, std::move(backend));
}

}  // namespace reprise::layers
