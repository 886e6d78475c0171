#include "engine/native/native_engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "engine/build.h"
#include "engine/native/attention.h"
#include "engine/native/config.h"
#include "engine/native/moving.h"
#include "engine/native/rope.h"
#include "engine/native/weights.h"

namespace reprise::native {
namespace {

constexpr size_t kMaxStepTokens = 256;
constexpr size_t kMaxSequences = 64;
// The first layer whose keys and values depend on the tokens before.
constexpr size_t kProbedLayer = 1;

class NativeEngine final : public Engine {
 public:
  NativeEngine(const GgufFile& file, size_t threads, ggml_type kv_type, const Kernels& kernels)
      : kernels_(kernels),
        config_(Config::read(file, kv_type)),
        pool_(threads),
        weights_(Weights::load(file, config_, kernels, pool_)),
        rope_(file, config_),
        info_{
            .description = fmt::format("native ({}, {} thread{}, {} pages)", kernels.name, threads,
                                       threads == 1 ? "" : "s", ggml_type_name(kv_type)),
            .arithmetic = fmt::format("native {} {} {} {} {}", engine_build(), kernels.name,
                                      ggml_type_name(kv_type), ggml_version(), ggml_commit()),
            .page = config_.page(),
            .blends = true,
            .weight_bytes = weights_.packed.bytes,
            .host_bytes = weights_.packed.bytes,
            .vocabulary = weights_.embedding.rows(),
            .max_context = config_.context,
            .max_sequences = kMaxSequences,
            .max_step_tokens = kMaxStepTokens,
            .efficient_tokens = kPageTokens,
        } {}

  const EngineInfo& info() const override { return info_; }

  std::unique_ptr<Sequence> resume(Prefix /*prefix*/, PageTable /*pages*/,
                                   PageTable /*checkpoint*/) override {
    return std::make_unique<Sequence>();
  }

  void step(std::span<const Slice> slices) override {
    embed(slices);
    attention_.plan(places_);
    for (size_t index = 0; index < config_.layers; ++index) {
      write_keys_and_values(index);
      if (index + 1 == config_.layers) {
        keep_tokens([](const Wanted& wanted) { return wanted.logits != nullptr; });
      } else if (index == probed_layer()) {
        keep_tokens([](const Wanted& wanted) { return wanted.deviation == nullptr; });
      }
      if (places_.empty()) return;
      attend(index);
      feed_forward(weights_.layers[index]);
    }
    unembed();
  }

  void move(PagePlace from, PagePlace to, size_t count) override {
    move_state(from, to, count, config_, rope_, kernels_, pool_);
  }

 private:
  // Where a token's results go, if anywhere.
  struct Wanted {
    float* logits = nullptr;
    float* deviation = nullptr;
    std::span<float> heed;
  };

  size_t probed_layer() const { return std::min(kProbedLayer, config_.layers - 1); }

  template <class Body>
  void for_each_token(const Body& body) {
    // Neighbouring tokens share cache lines of a page's keys, so they go to one thread.
    const size_t count = places_.size();
    const size_t run =
        std::clamp(count / (pool_.size() * kTileTokens), size_t{1}, size_t{4}) * kTileTokens;
    pool_.run(ceil_div(count, run), [&](size_t task, size_t /*thread*/) {
      for (size_t t = task * run; t < std::min((task + 1) * run, count); ++t) body(t);
    });
  }

  void project(const Activations& input, std::initializer_list<Product> products) {
    multiply(input, places_.size(), products, kernels_, pool_);
  }

  void normalize(size_t t, const std::vector<float>& weight) {
    kernels_.rms_norm(residual_[t], weight.data(), config_.norm_epsilon, config_.width, normed_[t]);
    normed_.finish(t);
  }

  void add_to_residual(size_t t, const Linear& linear) {
    linear.add_bias(update_[t]);
    add(residual_[t], update_[t], config_.width);
  }

  void embed(std::span<const Slice> slices) {
    places_.clear();
    tokens_.clear();
    wanted_.clear();
    for (const Slice& slice : slices) {
      const size_t silent = slice.size() - (slice.logits.size() / info_.vocabulary);
      for (size_t i = 0; i < slice.size(); ++i) {
        const size_t offset = slice.offsets.empty() ? i : slice.offsets[i];
        places_.push_back({slice.pages, slice.position + offset});
        tokens_.push_back(slice.tokens[offset]);
        wanted_.push_back({i < silent ? nullptr : &slice.logits[(i - silent) * info_.vocabulary],
                           slice.deviations.empty() ? nullptr : &slice.deviations[i], slice.heed});
      }
    }
    for_each_token([&](size_t t) {
      weights_.embedding.read_row(static_cast<size_t>(tokens_[t]), residual_[t]);
      rope_.angles(places_[t].position, angles_[t]);
      normalize(t, weights_.layers.front().attention_norm);
    });
  }

  void prepare_heads(float* heads, size_t count, const std::vector<float>& norm,
                     const float* angles) {
    const size_t size = config_.head_size;
    for (float* head = heads; head < heads + (count * size); head += size) {
      if (!norm.empty()) kernels_.rms_norm(head, norm.data(), config_.norm_epsilon, size, head);
      if (angles != nullptr) rope_.rotate(angles, head);
    }
  }

  void write_keys_and_values(size_t index) {
    const Layer& layer = weights_.layers[index];
    project(
        normed_,
        {{layer.query.matrix, queries_}, {layer.key.matrix, keys_}, {layer.value.matrix, values_}});
    for_each_token([&](size_t t) {
      const float* angles = config_.rotates(index) ? angles_[t] : nullptr;
      layer.query.add_bias(queries_[t]);
      layer.key.add_bias(keys_[t]);
      layer.value.add_bias(values_[t]);
      prepare_heads(queries_[t], config_.heads, layer.query_norm, angles);
      prepare_heads(keys_[t], config_.kv_heads, layer.key_norm, angles);
      attention_.scale(queries_[t]);
      if (wanted_[t].deviation != nullptr && index == probed_layer())
        *wanted_[t].deviation = deviation(values_[t], places_[t], index, config_);
      attention_.store(index, places_[t], keys_[t], values_[t]);
    });
  }

  // Once its last keys and values are written, a token matters only for its logits.
  template <class Test>
  void keep_tokens(Test is_needed) {
    size_t kept = 0;
    for (size_t t = 0; t < places_.size(); ++t) {
      if (!is_needed(wanted_[t])) continue;
      if (kept != t) {
        std::copy_n(residual_[t], residual_.size(), residual_[kept]);
        std::copy_n(queries_[t], queries_.size(), queries_[kept]);
        std::copy_n(angles_[t], angles_.size(), angles_[kept]);
      }
      places_[kept] = places_[t];
      wanted_[kept++] = wanted_[t];
    }
    if (kept == places_.size()) return;
    places_.resize(kept);
    attention_.plan(places_);
  }

  void attend(size_t index) {
    const Layer& layer = weights_.layers[index];
    attention_.run(index, queries_);
    for_each_token([&](size_t t) {
      attention_.collect(t, attended_[t]);
      attended_.finish(t);
    });
    // The first layers attend by position more than by meaning.
    if (index >= config_.layers / 3) note_heed(index);
    project(attended_, {{layer.output.matrix, update_}});
    for_each_token([&](size_t t) {
      add_to_residual(t, layer.output);
      normalize(t, layer.mlp_norm);
    });
  }

  void note_heed(size_t layer) {
    for (size_t first = 0, end = 0; first < places_.size(); first = end) {
      const std::span<float> shares = wanted_[first].heed;
      while (end < places_.size() && wanted_[end].heed.data() == shares.data()) ++end;
      if (!shares.empty()) attention_.heed(layer, queries_, first, end - first, shares);
    }
  }

  // Ends by normalising the residual for whatever reads it next.
  void feed_forward(const Layer& layer) {
    project(normed_, {{layer.gate.matrix, gated_.rows()}, {layer.up.matrix, up_}});
    for_each_token([&](size_t t) {
      layer.gate.add_bias(gated_[t]);
      layer.up.add_bias(up_[t]);
      kernels_.swiglu(gated_[t], up_[t], config_.inner_width);
      gated_.finish(t);
    });
    project(gated_, {{layer.down.matrix, update_}});
    const bool is_last = &layer == &weights_.layers.back();
    const std::vector<float>& norm = is_last ? weights_.final_norm : (&layer + 1)->attention_norm;
    for_each_token([&](size_t t) {
      add_to_residual(t, layer.down);
      normalize(t, norm);
    });
  }

  void unembed() {
    project(normed_, {{weights_.unembedding, scores_}});
    for_each_token([&](size_t t) { std::copy_n(scores_[t], info_.vocabulary, wanted_[t].logits); });
  }

  Rows rows(size_t size) const { return {kMaxStepTokens, size}; }
  Activations activations(size_t size) const {
    return {kMaxStepTokens, size, weights_.packed.any_quantized, kernels_};
  }

  const Kernels& kernels_;
  Config config_;
  ThreadPool pool_;
  Weights weights_;
  Rope rope_;
  EngineInfo info_;
  Attention attention_{config_, kernels_, pool_};

  // For each token of the step.
  std::vector<PagePlace> places_;
  Tokens tokens_;
  std::vector<Wanted> wanted_;
  Rows angles_ = rows(config_.head_size);
  Rows residual_ = rows(config_.width);
  Rows update_ = rows(config_.width);
  Activations normed_ = activations(config_.width);
  Rows queries_ = rows(config_.heads * config_.head_size);
  Rows keys_ = rows(config_.kv_heads * config_.head_size);
  Rows values_ = rows(config_.kv_heads * config_.head_size);
  Activations attended_ = activations(config_.heads * config_.head_size);
  Activations gated_ = activations(config_.inner_width);
  Rows up_ = rows(config_.inner_width);
  Rows scores_ = rows(info_.vocabulary);
};

}  // namespace

std::unique_ptr<Engine> make_engine(const GgufFile& file, size_t threads,
                                    std::optional<ggml_type> kv_type, const Kernels& kernels) {
  file.check_unchanged();
  auto engine =
      std::make_unique<NativeEngine>(file, threads, kv_type.value_or(kernels.kv_type), kernels);
  file.check_unchanged();
  return engine;
}

}  // namespace reprise::native
