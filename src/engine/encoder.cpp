#include "engine/encoder.h"

#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/page_store.h"
#include "engine/layers/loader.h"
#include "engine/native/cpu_backend.h"

namespace reprise {
namespace {

size_t encoder_count(const GgufFile& file, const char* key) {
  return static_cast<size_t>(file.number(std::string("bert.") + key).value_or(0));
}

// With one layer, since no layer's keys outlast it.
native::KvLayout encoder_layout(const GgufFile& file) {
  const size_t hidden_size = encoder_count(file, "hidden_size");
  const size_t heads = encoder_count(file, "num_attention_heads");
  if (hidden_size == 0 || heads == 0 || hidden_size % (heads * native::kMaxLanes) != 0)
    throw Error("{} has heads of an unsupported size", file.path().string());
  return {{.layers = 1, .heads = heads, .kv_heads = heads, .head_size = hidden_size / heads}};
}

}  // namespace

class Encoder::Pass {
 public:
  Pass(const GgufFile& file, size_t threads)
      : layout_(encoder_layout(file)),
        epsilon_(static_cast<float>(file.number("bert.layer_norm_eps").value_or(0))),
        labels_(file.texts("bert.labels").size()),
        ops_(native::make_backend(layout_, kMaxTokens, threads,
                                  native::Weights(*native::supported_kernels().front()))) {
    load(file);
    for (size_t page = 0; page < layout_.page().pages_for(kMaxTokens); ++page)
      pages_.push_back(store_.page(page));
    std::iota(position_ids_.begin(), position_ids_.end(), 0);
  }

  std::vector<float> run(TokenSpan tokens) {
    const size_t size = labels_ > 0 ? labels_ : state_.size;
    std::vector<float> results(tokens.size() * size);
    std::vector<layers::StepToken> step;
    step.reserve(tokens.size());
    for (size_t t = 0; t < tokens.size(); ++t) {
      step.push_back(
          {.place = {pages_, t}, .horizon = tokens.size() - 1, .logits = &results[t * size]});
    }
    ops_->begin(step);
    ops_->look_up(words_, tokens, state_);
    ops_->look_up(positions_, position_ids_, update_);
    add_and_normalize(first_norm_);
    for (const Layer& layer : layers_) run(layer);
    ops_->emit(labels_ > 0 ? classify() : state_);
    ops_->finish();

    if (labels_ == 0) {
      for (size_t at = size; at < results.size(); ++at) results[at % size] += results[at];
      for (float& sum : std::span(results).first(size)) sum /= static_cast<float>(tokens.size());
    }
    return {results.data(), results.data() + size};
  }

 private:
  struct LayerNorm {
    layers::VectorId weight, bias;
  };
  struct Layer {
    layers::Linear query, key, value, output, up, down;
    LayerNorm attention_norm, mlp_norm;
  };

  void load(const GgufFile& file) {
    const size_t hidden_size = layout_.full.heads * layout_.full.head_size;
    const size_t inner = encoder_count(file, "intermediate_size");
    layers::Loader loader(file, *ops_);
    const auto norm = [&](const std::string& name) {
      return LayerNorm{loader.vector(name + ".LayerNorm.weight", hidden_size),
                       loader.vector(name + ".LayerNorm.bias", hidden_size)};
    };
    words_ = loader.table("embeddings.word_embeddings.weight",
                          file.texts("tokenizer.ggml.tokens").size(), hidden_size);
    positions_ = loader.table("positions", kMaxTokens, hidden_size);
    first_norm_ = norm("embeddings");
    for (size_t index = 0; index < encoder_count(file, "num_hidden_layers"); ++index) {
      const std::string name = fmt::format("encoder.layer.{}.", index);
      layers_.push_back(
          {.query = loader.linear(name + "attention.self.query", hidden_size, hidden_size),
           .key = loader.linear(name + "attention.self.key", hidden_size, hidden_size),
           .value = loader.linear(name + "attention.self.value", hidden_size, hidden_size),
           .output = loader.linear(name + "attention.output.dense", hidden_size, hidden_size),
           .up = loader.linear(name + "intermediate.dense", inner, hidden_size),
           .down = loader.linear(name + "output.dense", hidden_size, inner),
           .attention_norm = norm(name + "attention.output"),
           .mlp_norm = norm(name + "output")});
    }
    if (labels_ > 0) {
      pooler_ = loader.linear("classifier.dense", hidden_size, hidden_size);
      classifier_ = loader.linear("classifier.out_proj", labels_, hidden_size);
    }
    for (layers::Tensor* tensor : {&state_, &update_, &queries_, &keys_, &values_, &attended_})
      *tensor = ops_->buffer(hidden_size, layers::BufferRows::kTokens);
    inner_ = ops_->buffer(inner, layers::BufferRows::kTokens);
    scores_ = ops_->buffer(labels_, layers::BufferRows::kTokens);
    loader.load();
  }

  void add_and_normalize(const LayerNorm& norm) {
    ops_->add(state_, update_, 1);
    ops_->layer_norm(state_, norm.weight, norm.bias, epsilon_);
  }

  void run(const Layer& layer) {
    ops_->project(state_, {{layer.query, queries_}, {layer.key, keys_}, {layer.value, values_}});
    ops_->store({}, keys_, values_);
    // The classifier reads only the first token.
    if (labels_ > 0 && &layer == &layers_.back())
      ops_->narrow(std::array<size_t, 1>{0}, std::array{state_, queries_});
    ops_->attend({.scoring = {std::sqrt(static_cast<float>(layout_.full.head_size))}}, queries_,
                 attended_);
    ops_->project(attended_, {{layer.output, update_}});
    add_and_normalize(layer.attention_norm);

    ops_->project(state_, {{layer.up, inner_}});
    ops_->activate(inner_, layers::Activation::kGelu);
    ops_->project(inner_, {{layer.down, update_}});
    add_and_normalize(layer.mlp_norm);
  }

  layers::Tensor classify() {
    ops_->project(state_, {{pooler_, attended_}});
    ops_->activate(attended_, layers::Activation::kTanh);
    ops_->project(attended_, {{classifier_, scores_}});
    return scores_;
  }

  native::KvLayout layout_;
  float epsilon_;
  size_t labels_;
  std::unique_ptr<layers::Backend> ops_;
  layers::TableId words_, positions_;
  LayerNorm first_norm_;
  std::vector<Layer> layers_;
  layers::Linear pooler_, classifier_;
  layers::Tensor state_, update_, queries_, keys_, values_, attended_, inner_, scores_;

  HostPages store_{layout_.page().bytes, layout_.page().pages_for(kMaxTokens)};
  std::vector<PageId> pages_;
  Tokens position_ids_ = Tokens(kMaxTokens);
};

Encoder::Encoder(const GgufFile& file, size_t threads) {
  file.check_unchanged();
  pass_ = std::make_unique<Pass>(file, threads);
  file.check_unchanged();
}

Encoder::~Encoder() = default;

std::vector<float> Encoder::run(TokenSpan tokens) {
  return pass_->run(tokens);
}

}  // namespace reprise
