#include "engine/llama/llama_engine.h"

#include <llama-cpp.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/machine.h"
#include "engine/build.h"
#include "engine/llama/batch.h"
#include "engine/llama/cell_keeper.h"
#include "engine/llama/fingerprint.h"
#include "engine/llama/footprint.h"
#include "engine/llama/placement.h"
#include "engine/llama/state_mover.h"
#include "model/libllama.h"

namespace reprise::llama {
namespace {

// LongRoPE models, such as Phi-3, have one set of RoPE factors for up to their original context and
// another for longer ones. libllama chooses by the number of cells, which is that of all sequences
// together and so says nothing of how long one may be.
struct LongRope {
  LongRope(const GgufFile& file, const Placement& placement) {
    if (!file.tensor("rope_factors_short.weight")) return;
    const std::string architecture = file.text("general.architecture").value_or("");
    key = architecture + ".rope.scaling.original_context_length";
    original_context = static_cast<uint32_t>(
        file.number(key).value_or(file.number(architecture + ".context_length").value_or(0)));
    uses_short_factors = placement.context <= original_context;
  }

  std::string key;
  uint32_t original_context = 0;
  bool uses_short_factors = false;
};

llama_model_ptr load_model(const GgufFile& file, const Placement& placement, const LongRope& rope) {
  llama_model_params params = params_without_mapping();
  params.n_gpu_layers = static_cast<int32_t>(placement.gpu_layers);
  ggml_backend_dev_t no_devices = nullptr;
  if (placement.gpu_layers == 0) params.devices = &no_devices;
  // An empty key ends the list.
  std::array<llama_model_kv_override, 2> overrides{};
  if (rope.uses_short_factors) {
    // This moves only libllama's threshold, since the context is told the true length.
    overrides[0].tag = LLAMA_KV_OVERRIDE_TYPE_INT;
    overrides[0].val_i64 = INT32_MAX;
    rope.key.copy(overrides[0].key, sizeof overrides[0].key - 1);
    params.kv_overrides = overrides.data();
  }
  capture_ggml_log();
  llama_model_ptr model(llama_model_load_from_file(file.path().c_str(), params));
  file.check_unchanged();
  if (!model) throw Error("libllama cannot load {}: {}", file.path().string(), first_ggml_error());
  return model;
}

struct TunedContext {
  llama_context_ptr context;
  Tuning tuning;
};

TunedContext make_context(llama_model* model, const Placement& placement, const LongRope& rope,
                          const EngineOptions& options, const std::optional<Tuning>& tuning) {
  llama_context_params params = llama_context_default_params();
  // A last page is loaded whole, even where only its start is wanted.
  params.n_ctx = static_cast<uint32_t>(placement.cells + kPageTokens);
  params.n_batch = params.n_ubatch = kStepTokens;
  params.n_seq_max = static_cast<uint32_t>(placement.sequences + 1);
  params.n_threads = params.n_threads_batch = static_cast<int32_t>(options.threads);
  params.type_k = params.type_v = kv_type_of(options);
  params.kv_unified = true;
  params.swa_full = false;
  params.yarn_orig_ctx = rope.original_context;
  llama_context_ptr context;
  const std::string log =
      record_ggml_log([&] { context.reset(llama_init_from_model(model, params)); });
  if (!context) {
    throw Error("libllama cannot make a context of {} tokens ({}); lower --ctx-size",
                placement.cells, first_ggml_error());
  }
  const std::string backend = placement.gpu_layers > 0 ? Library::get().backend : "";
  return {std::move(context),
          tuning.value_or(Tuning::choose(backend, log, params.type_k, options.threads))};
}

ggml_backend_buffer_type_t pinned_memory(const Placement& placement) {
  ggml_backend_buffer_type_t pinned = Library::get().pinned_memory;
  return placement.gpu_layers > 0 && pinned != nullptr ? pinned : ggml_backend_cpu_buffer_type();
}

class LlamaEngine final : public Engine {
 public:
  LlamaEngine(const GgufFile& file, const Footprint& footprint, const Placement& placement,
              const LongRope& rope, const EngineOptions& options,
              const std::optional<Tuning>& tuning)
      : model_(load_model(file, placement, rope)),
        tuned_(make_context(model_.get(), placement, rope, options, tuning)),
        context_(tuned_.context.get()),
        mover_(context_,
               has_pages(file) ? std::optional(static_cast<llama_seq_id>(placement.sequences))
                               : std::nullopt,
               tuned_.tuning, pinned_memory(placement)),
        keeper_(mover_, {.sequences = placement.sequences,
                         // A purely recurrent model needs no cells.
                         .cells = llama_model_is_recurrent(model_.get())
                                      ? placement.sequences * placement.context
                                      : placement.cells,
                         .keep_idle = tuned_.tuning.keep_idle,
                         .shares_cells = options.share_cells && has_pages(file)}) {
    const std::string place =
        placement.gpu_layers == 0
            ? fmt::format("CPU, {} thread{}", options.threads, options.threads == 1 ? "" : "s")
            : fmt::format("{} of {} layers on {}", placement.gpu_layers, footprint.layers + 1,
                          Library::get().gpus);
    info_ = {
        .description =
            fmt::format("llama ({}, {} pages)", place, ggml_type_name(kv_type_of(options))),
        .kv_fingerprint = fmt::format(
            "llama {} {} {} {} {} {}", engine_build(), library_fingerprint(),
            placement.gpu_layers <= footprint.layers ? cpu_fingerprint(options.threads) : "",
            ggml_type_name(kv_type_of(options)), placement.gpu_layers, rope.uses_short_factors),
        .page = mover_.page(),
        .checkpoint = mover_.checkpoint(),
        .saves_past_checkpoints =
            mover_.checkpoint().window > 0 && !llama_model_is_hybrid(model_.get()),
        .has_context = true,
        .weight_bytes = footprint.weight_bytes,
        .context_bytes = placement.context_bytes,
        .host_bytes = placement.host_bytes + mover_.host_bytes(),
        .vocabulary =
            static_cast<size_t>(llama_vocab_n_tokens(llama_model_get_vocab(model_.get()))),
        .max_context = placement.context,
        .max_sequences = placement.sequences,
        .max_step_tokens = std::min<size_t>(kStepTokens, llama_n_batch(context_)),
        .efficient_tokens = placement.gpu_layers == 0 ? kPageTokens : kStepTokens,
    };
  }

  const EngineInfo& info() const override { return info_; }
  size_t free_tokens() const override { return keeper_.free_tokens(); }
  size_t shared_tokens(Prefix prefix) const override { return keeper_.shared_tokens(prefix); }
  std::unique_ptr<PageStore> make_pages(size_t count) override { return mover_.make_pages(count); }

  std::unique_ptr<Sequence> resume(Prefix prefix, PageTable pages, PageTable checkpoint) override {
    return keeper_.resume(prefix, pages, checkpoint);
  }

  void submit(std::span<const Slice> slices) override {
    Batch batch(context_);
    for (const Slice& slice : slices)
      batch.add(CellKeeper::id_of(slice), slice.position, slice.tokens, slice.outputs,
                slice.embedded);
    keeper_.begin_step(slices);
    batch.decode();
    keeper_.end_step(slices);

    rows_.clear();
    for (size_t end = 0; const Slice& slice : slices) {
      end += slice.tokens.size();
      for (size_t index = end - slice.outputs; index < end; ++index)
        rows_.push_back(static_cast<int32_t>(index));
    }
    submitted_ = slices;
  }

  void wait() override {
    llama_synchronize(context_);
    for (size_t first = 0; const Slice& slice : std::exchange(submitted_, {})) {
      for (size_t row = 0; row < slice.outputs && !slice.logits.empty(); ++row)
        std::ranges::copy(logits(first + row), &slice.logits[row * info_.vocabulary]);
      first += slice.outputs;
    }
  }

  void sample(std::span<Draw> draws) override {
    for (Draw& draw : draws) draw.run(logits(draw.row));
  }

  void forget() override { keeper_.forget(); }

 private:
  std::span<float> logits(size_t row) const {
    return {llama_get_logits_ith(context_, rows_[row]), info_.vocabulary};
  }

  llama_model_ptr model_;
  TunedContext tuned_;
  llama_context* context_;
  StateMover mover_;
  CellKeeper keeper_;
  EngineInfo info_;
  std::span<const Slice> submitted_;
  std::vector<int32_t> rows_;  // For each row of logits, its token's place in the batch.
};

}  // namespace

bool has_pages(const GgufFile& file) {
  constexpr std::array<std::string_view, 5> kWholeOnly{"deepseek4", "deepseek41", "glm5-next",
                                                       "kimi-k31", "qwen4exp"};
  return std::ranges::count(kWholeOnly, file.text("general.architecture").value_or("")) == 0;
}

std::unique_ptr<Engine> make_engine(const GgufFile& file, const EngineOptions& options,
                                    const std::optional<Tuning>& tuning) {
  if (options.kv_type == GGML_TYPE_I16)
    throw Error("--kv-type i16 is for the native engine; with llama, give f16 or q8_0");
  file.check_unchanged();
  const Footprint footprint = measure(file.path(), kv_type_of(options));
  const Placement placement = Placement::choose(footprint, options, Library::get(), options.memory);
  return std::make_unique<LlamaEngine>(file, footprint, placement, LongRope(file, placement),
                                       options, tuning);
}

}  // namespace reprise::llama
