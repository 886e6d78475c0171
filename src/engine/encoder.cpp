#include "engine/encoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>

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
  Pass(const GgufFile& file, size_t threads, Pooling pooling)
      : layout_(encoder_layout(file)),
        epsilon_(static_cast<float>(file.number("bert.layer_norm_eps").value_or(0))),
        labels_(file.texts("bert.labels").size()),
        reads_first_only_(labels_ > 0 || pooling == Pooling::kFirstToken),
        ops_(native::make_backend(layout_, kMaxTokens, threads,
                                  native::Weights(*native::supported_kernels().front()))) {
    load(file);
    for (size_t page = 0; page < kPages; ++page) pages_.push_back(store_.page(page));
  }

  std::vector<std::vector<float>> run(std::span<const Input* const> inputs) {
    const size_t size = labels_ > 0 ? labels_ : state_.size;
    results_.resize(kMaxTokens * size);
    std::vector<layers::StepToken> step;
    Tokens ids;
    Tokens positions;
    Tokens types;
    firsts_.clear();
    for (PageTable free = pages_; const Input* input : inputs) {
      const size_t length = input->tokens.size();
      const PageTable pages = free.first(layout_.page().pages_for(length));
      free = free.subspan(pages.size());
      firsts_.push_back(step.size());
      for (size_t t = 0; t < length; ++t) {
        step.push_back(
            {.place = {pages, t}, .horizon = length - 1, .logits = &results_[step.size() * size]});
        ids.push_back(input->tokens[t]);
        positions.push_back(static_cast<Token>(t));
        types.push_back(t < input->second ? 0 : 1);
      }
    }
    ops_->begin(step);
    ops_->look_up(words_, ids, state_);
    if (types_) {
      ops_->look_up(*types_, types, update_);
      ops_->add(state_, update_, 1);
    }
    ops_->look_up(positions_, positions, update_);
    add_and_normalize(first_norm_);
    for (const Layer& layer : layers_) run(layer);
    ops_->emit(labels_ > 0 ? classify() : state_);
    ops_->finish();

    std::vector<std::vector<float>> pooled(inputs.size(), std::vector<float>(size));
    for (size_t index = 0; index < inputs.size(); ++index) {
      const size_t rows = reads_first_only_ ? 1 : inputs[index]->tokens.size();
      for (size_t row = firsts_[index]; row < firsts_[index] + rows; ++row)
        std::ranges::transform(pooled[index], std::span(results_).subspan(row * size, size),
                               pooled[index].begin(), std::plus());
      for (float& sum : pooled[index]) sum /= static_cast<float>(rows);
    }
    return pooled;
  }

 private:
  // Each text starts a page.
  static constexpr size_t kPages = layers::kMostSequences + (kMaxTokens / layers::kPageTokens);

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
    if (loader.has("types")) types_ = loader.table("types", 2, hidden_size);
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
    if (reads_first_only_ && &layer == &layers_.back())
      ops_->narrow(firsts_, std::array{state_, queries_});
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
  bool reads_first_only_;
  std::unique_ptr<layers::Backend> ops_;
  layers::TableId words_, positions_;
  std::optional<layers::TableId> types_;
  LayerNorm first_norm_;
  std::vector<Layer> layers_;
  layers::Linear pooler_, classifier_;
  layers::Tensor state_, update_, queries_, keys_, values_, attended_, inner_, scores_;

  HostPages store_{layout_.page().bytes, kPages};
  std::vector<PageId> pages_;

  // Of the step: the row of each text's first token, and each row's result.
  std::vector<size_t> firsts_;
  std::vector<float> results_;
};

Encoder::Encoder(const GgufFile& file, size_t threads, Pooling pooling) {
  file.check_unchanged();
  pass_ = std::make_unique<Pass>(file, threads, pooling);
  file.check_unchanged();
}

Encoder::~Encoder() = default;

std::vector<std::vector<float>> Encoder::run(std::span<const Input* const> inputs) {
  return pass_->run(inputs);
}

size_t Encoder::fitting(std::span<const Input* const> inputs) {
  const size_t most = std::min(inputs.size(), layers::kMostSequences);
  size_t count = 0;
  for (size_t tokens = 0; count < most && (tokens += inputs[count]->tokens.size()) <= kMaxTokens;)
    ++count;
  return count;
}

}  // namespace reprise
