#include "engine/cuda/cuda_engine.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/error.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/layers/decoder.h"

namespace reprise::cuda {
namespace {

void check_limits(const Needs& needs, const EngineOptions& options) {
  if (const ggml_type type = options.kv_type.value_or(GGML_TYPE_F16); type != GGML_TYPE_F16)
    throw Error("the cuda engine has only f16 pages, and --kv-type is {}", ggml_type_name(type));
  const auto limit = [](const char* what, size_t value, size_t most) {
    if (value > most) {
      throw Error("{} is {}, and the cuda engine takes at most {}; use --engine llama", what, value,
                  most);
    }
  };
  for (const layers::KvGroup& group : {needs.layout.full, needs.layout.sliding}) {
    if (group.layers == 0) continue;
    limit("the size of a head", group.head_size,
          group.is_sparse() ? Attention::kMaxSparseHeadSize : Attention::kMaxHeadSize);
    limit("the number of heads that share their keys", group.heads / group.kv_heads,
          Attention::most_sharing(group));
  }
  if ((needs.spec.attention.rope.size() | needs.spec.sliding.rope.size()) % 4 != 0)
    throw Error("the cuda engine rotates only multiples of 4 dimensions; use --engine llama");
  limit("the hidden size", needs.spec.hidden_size, RowProgram::kMostNormColumns);
  limit("the length of a convolution", needs.spec.taps, kMaxTaps);
  limit("the length of an n-gram", needs.spec.ngrams.multipliers.size(), kMaxTaps - 1);
  limit("the size of a recurrent key", needs.spec.linear.key_size,
        LinearAttentionParams::kMaxKeySize);
  limit("the number of a token's experts", needs.spec.experts.active, kWarpLanes);
  limit("the vocabulary", needs.vocabulary, size_t{1} << 20U);
  limit("the context", needs.spec.context, size_t{1} << 24U);
}

// Experts want many tokens each. A window has to hold a whole step for every sequence.
size_t usual_step_tokens(const Needs& needs) {
  if (needs.layout.sliding.layers > 0) return 1024;
  return needs.spec.experts.count > 0 ? 4096 : 2048;
}

std::unique_ptr<Engine> make_for(Target target, const GgufFile& file, arch::ModelSpec spec,
                                 const EngineOptions& options) {
  file.check_unchanged();
  Needs needs{spec, layers::KvLayout::of(spec, GGML_TYPE_F16),
              file.texts("tokenizer.ggml.tokens").size(), options.draft_tokens};
  check_limits(needs, options);
  if (target.most_step_tokens == 0) target.most_step_tokens = usual_step_tokens(needs);
  auto engine = layers::make_decoder(std::move(spec), file,
                                     make_backend(std::move(needs), std::move(target), options));
  file.check_unchanged();
  return engine;
}

}  // namespace

bool is_available() try {
  Device::get();
  return true;
} catch (const Error& error) {
  spdlog::debug("{}", error.what());
  return false;
}

std::unique_ptr<Engine> make_engine(const GgufFile& file, arch::ModelSpec spec,
                                    const EngineOptions& options, const Tuning& tuning) {
  Device& device = Device::get();
  Target target{&device, device.info(), device.free_bytes(), tuning.step_tokens.value_or(0)};
  target.info.processors = tuning.processors.value_or(target.info.processors);
  return make_for(std::move(target), file, std::move(spec), options);
}

EngineInfo plan_engine(const GgufFile& file, const EngineOptions& options, bool this_gpu) {
  Target target{.free_bytes = SIZE_MAX};
  if (this_gpu) target = {nullptr, Device::get().info(), Device::get().free_bytes()};
  return make_for(std::move(target), file, layers::spec_for(file, options), options)->info();
}

}  // namespace reprise::cuda
