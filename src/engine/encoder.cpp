#include "engine/encoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "engine/native/attention.h"
#include "engine/native/loader.h"

namespace reprise {
namespace native {
namespace {

struct LayerNorm {
  LayerNorm() = default;
  LayerNorm(Loader& loader, const std::string& name, size_t size)
      : weight(loader.vector(name + ".LayerNorm.weight", size)),
        bias(loader.vector(name + ".LayerNorm.bias", size)) {}

  std::vector<float> weight, bias;
};

struct EncoderLayer {
  Linear query, key, value, output, up, down;
  LayerNorm attention_norm, mlp_norm;
};

size_t encoder_count(const GgufFile& file, const char* key) {
  return static_cast<size_t>(file.number(std::string("bert.") + key).value_or(0));
}

// With one layer, since no layer's keys outlast it.
Config encoder_config(const GgufFile& file) {
  const size_t width = encoder_count(file, "hidden_size");
  const size_t heads = encoder_count(file, "num_attention_heads");
  if (width == 0 || heads == 0 || width % (heads * kMaxLanes) != 0)
    throw Error("{} has heads of an unsupported size", file.path().string());
  return {.layers = 1,
          .width = width,
          .inner_width = encoder_count(file, "intermediate_size"),
          .heads = heads,
          .kv_heads = heads,
          .head_size = width / heads,
          .norm_epsilon = static_cast<float>(file.number("bert.layer_norm_eps").value_or(0))};
}

}  // namespace
}  // namespace native

class Encoder::Pass {
 public:
  Pass(const GgufFile& file, size_t threads)
      : config_(native::encoder_config(file)),
        pool_(threads),
        labels_(file.texts("bert.labels").size()) {
    const size_t width = config_.width;
    native::Loader loader(file, kernels_);
    loader.table(words_, "embeddings.word_embeddings.weight",
                 file.texts("tokenizer.ggml.tokens").size(), width);
    loader.table(positions_, "positions", kMaxTokens, width);
    first_norm_ = {loader, "embeddings", width};
    layers_.resize(native::encoder_count(file, "num_hidden_layers"));
    for (size_t index = 0; index < layers_.size(); ++index) {
      const std::string name = fmt::format("encoder.layer.{}.", index);
      native::EncoderLayer& layer = layers_[index];
      loader.linear(layer.query, name + "attention.self.query", width, width);
      loader.linear(layer.key, name + "attention.self.key", width, width);
      loader.linear(layer.value, name + "attention.self.value", width, width);
      loader.linear(layer.output, name + "attention.output.dense", width, width);
      loader.linear(layer.up, name + "intermediate.dense", config_.inner_width, width);
      loader.linear(layer.down, name + "output.dense", width, config_.inner_width);
      layer.attention_norm = {loader, name + "attention.output", width};
      layer.mlp_norm = {loader, name + "output", width};
    }
    if (labels_ > 0) {
      loader.linear(pooler_, "classifier.dense", width, width);
      loader.linear(classifier_, "classifier.out_proj", labels_, width);
    }
    packed_ = loader.pack(pool_);
    for (size_t page = 0; page < config_.page().pages_for(kMaxTokens); ++page)
      pages_.push_back(page_memory_.get() + (page * config_.page().bytes));
  }

  std::vector<float> run(TokenSpan tokens) {
    // Each token attends from the last position, and so sees them all.
    places_.assign(tokens.size(), {pages_, tokens.size() - 1});
    for_each_token([&](size_t t) {
      words_.read_row(static_cast<size_t>(tokens[t]), state_[t]);
      positions_.read_row(t, update_[t]);
      add_and_normalize(t, first_norm_);
    });
    for (const native::EncoderLayer& layer : layers_) {
      write_keys_and_values(layer);
      if (labels_ > 0 && &layer == &layers_.back()) places_.resize(1);  // It reads only that.
      attend(layer);
      feed_forward(layer);
    }
    return labels_ > 0 ? classify() : mean();
  }

 private:
  template <class Body>
  void for_each_token(const Body& body) {
    constexpr size_t kRun = native::kTileTokens;
    pool_.run(ceil_div(places_.size(), kRun), [&](size_t task, size_t /*thread*/) {
      for (size_t t = task * kRun; t < std::min((task + 1) * kRun, places_.size()); ++t) body(t);
    });
  }

  void project(const native::Activations& input, std::initializer_list<native::Product> products) {
    multiply(input, places_.size(), products, kernels_, pool_);
  }

  void add_and_normalize(size_t t, const native::LayerNorm& norm) {
    const std::span row(state_[t], config_.width);
    native::add(row.data(), update_[t], row.size());
    const float mean = std::reduce(row.begin(), row.end()) / static_cast<float>(row.size());
    for (float& value : row) value -= mean;
    kernels_.rms_norm(row.data(), norm.weight.data(), config_.norm_epsilon, row.size(), row.data());
    native::add(row.data(), norm.bias.data(), row.size());
    state_.finish(t);
  }

  void write_keys_and_values(const native::EncoderLayer& layer) {
    project(
        state_,
        {{layer.query.matrix, queries_}, {layer.key.matrix, keys_}, {layer.value.matrix, values_}});
    for_each_token([&](size_t t) {
      layer.query.add_bias(queries_[t]);
      layer.key.add_bias(keys_[t]);
      layer.value.add_bias(values_[t]);
      attention_.scale(queries_[t]);
      attention_.store(0, {pages_, t}, keys_[t], values_[t]);
    });
  }

  void attend(const native::EncoderLayer& layer) {
    attention_.plan(places_);
    attention_.run(0, queries_);
    for_each_token([&](size_t t) {
      attention_.collect(t, attended_[t]);
      attended_.finish(t);
    });
    project(attended_, {{layer.output.matrix, update_}});
    for_each_token([&](size_t t) {
      layer.output.add_bias(update_[t]);
      add_and_normalize(t, layer.attention_norm);
    });
  }

  void feed_forward(const native::EncoderLayer& layer) {
    project(state_, {{layer.up.matrix, inner_.rows()}});
    for_each_token([&](size_t t) {
      layer.up.add_bias(inner_[t]);
      kernels_.gelu(inner_[t], config_.inner_width);
      inner_.finish(t);
    });
    project(inner_, {{layer.down.matrix, update_}});
    for_each_token([&](size_t t) {
      layer.down.add_bias(update_[t]);
      add_and_normalize(t, layer.mlp_norm);
    });
  }

  std::vector<float> classify() {
    project(state_, {{pooler_.matrix, attended_.rows()}});
    pooler_.add_bias(attended_[0]);
    for (float& value : std::span(attended_[0], config_.width)) value = std::tanh(value);
    attended_.finish(0);
    project(attended_, {{classifier_.matrix, update_}});
    classifier_.add_bias(update_[0]);
    return {update_[0], update_[0] + labels_};
  }

  std::vector<float> mean() const {
    std::vector<float> sum(config_.width);
    for (size_t t = 0; t < places_.size(); ++t) native::add(sum.data(), state_[t], sum.size());
    for (float& value : sum) value /= static_cast<float>(places_.size());
    return sum;
  }

  const native::Kernels& kernels_ = *native::supported_kernels().front();
  native::Config config_;
  native::ThreadPool pool_;
  size_t labels_;
  LoadedTensor words_, positions_;
  native::LayerNorm first_norm_;
  std::vector<native::EncoderLayer> layers_;
  native::Linear pooler_, classifier_;
  native::Packed packed_;

  native::Attention attention_{config_, kernels_, pool_};
  Mapping page_memory_ =
      reserve_memory(config_.page().bytes * config_.page().pages_for(kMaxTokens));
  std::vector<std::byte*> pages_;
  std::vector<PagePlace> places_;
  native::Activations state_{kMaxTokens, config_.width, true, kernels_};
  native::Activations attended_{kMaxTokens, config_.width, true, kernels_};
  native::Activations inner_{kMaxTokens, config_.inner_width, true, kernels_};
  native::Rows update_{kMaxTokens, config_.width};
  native::Rows queries_{kMaxTokens, config_.width};
  native::Rows keys_{kMaxTokens, config_.width};
  native::Rows values_{kMaxTokens, config_.width};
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
