#include "engine/native/native_engine.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/topology.h"
#include "engine/layers/decoder.h"
#include "engine/native/cpu_backend.h"

namespace reprise::native {
namespace {

std::unique_ptr<Engine> make_with(Weights weights, const GgufFile& file, arch::ModelSpec spec,
                                  size_t threads, std::optional<ggml_type> kv_type,
                                  size_t memory = usable_memory(), size_t least_step = 0) {
  const Kernels& kernels = weights.kernels();
  file.check_unchanged();
  auto backend = make_backend(KvLayout::of(spec, kv_type.value_or(kernels.kv_type)),
                              std::max(step_tokens(spec.experts), least_step), threads,
                              std::move(weights), memory);
  auto engine = layers::make_decoder(std::move(spec), file, std::move(backend));
  file.check_unchanged();
  return engine;
}

}  // namespace

// Reading an expert's weights from memory takes as long as multiplying a few tokens by them, so a
// step should bring each expert many.
size_t step_tokens(const arch::ExpertSpec& experts) {
  constexpr size_t kDense = 256;
  constexpr size_t kForEachExpert = 32;
  if (experts.count == 0) return kDense;
  return std::clamp(kForEachExpert * experts.count / experts.active, kDense, 4 * kDense);
}

std::unique_ptr<Engine> make_engine(const GgufFile& file, size_t threads,
                                    std::optional<ggml_type> kv_type, const Kernels& kernels) {
  return make_with(Weights(kernels), file, arch::ModelSpec::read(file), threads, kv_type);
}

std::unique_ptr<Engine> make_engine(const GgufFile& file, arch::ModelSpec spec, size_t threads) {
  return make_with(Weights(*supported_kernels().front()), file, std::move(spec), threads, {});
}

std::unique_ptr<Engine> make_engine(const GgufFile& file, const EngineOptions& options,
                                    const Kernels& kernels) {
  // Every thread reads all weights and pages, which would otherwise lie where they were first
  // touched.
  if (const std::vector<Core> cores = allowed_cores();
      options.threads >= cores.size() && interleave_memory(cores))
    spdlog::info("memory: interleaved over the NUMA nodes");
  return make_with(
      options.weight_files ? Weights(kernels, file, *options.weight_files) : Weights(kernels), file,
      layers::spec_for(file, options), options.threads, options.kv_type, options.memory,
      layers::least_step_tokens(options.longest_uncut));
}

}  // namespace reprise::native
