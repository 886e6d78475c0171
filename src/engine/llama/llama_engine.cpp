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
#include "engine/llama/fingerprint.h"
#include "engine/llama/footprint.h"
#include "engine/llama/placement.h"
#include "engine/llama/residents.h"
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

llama_context_ptr make_context(llama_model* model, const Placement& placement, const LongRope& rope,
                               const EngineOptions& options) {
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
  llama_context_ptr context(llama_init_from_model(model, params));
  if (!context) {
    throw Error("libllama cannot make a context of {} tokens ({}); lower --ctx-size",
                placement.cells, first_ggml_error());
  }
  return context;
}

class LlamaEngine final : public Engine {
 public:
  LlamaEngine(const GgufFile& file, const Footprint& footprint, const Placement& placement,
              const LongRope& rope, const EngineOptions& options)
      : model_(load_model(file, placement, rope)),
        context_(make_context(model_.get(), placement, rope, options)),
        mover_(context_.get(), static_cast<llama_seq_id>(placement.sequences)),
        residents_(placement.sequences),
        // A purely recurrent model needs no cells.
        cells_(llama_model_is_recurrent(model_.get()) ? placement.sequences * placement.context
                                                      : placement.cells),
        shares_cells_(options.share_cells) {
    const std::string place =
        placement.gpu_layers == 0
            ? fmt::format("CPU, {} thread{}", options.threads, options.threads == 1 ? "" : "s")
            : fmt::format("{} of {} layers on {}", placement.gpu_layers, footprint.layers + 1,
                          Library::get().gpus);
    info_ = {
        .description =
            fmt::format("llama ({}, {} pages)", place, ggml_type_name(kv_type_of(options))),
        .arithmetic = fmt::format(
            "llama {} {} {} {} {} {}", engine_build(), library_fingerprint(),
            placement.gpu_layers <= footprint.layers ? cpu_fingerprint(options.threads) : "",
            ggml_type_name(kv_type_of(options)), placement.gpu_layers, rope.uses_short_factors),
        .page = mover_.page(),
        .checkpoint = mover_.checkpoint(),
        .looks_back = mover_.checkpoint().window > 0 && !llama_model_is_hybrid(model_.get()),
        .has_context = true,
        .weight_bytes = footprint.weight_bytes,
        .context_bytes = placement.context_bytes,
        .host_bytes = placement.host_bytes + mover_.checkpoint().most_bytes(),
        .vocabulary =
            static_cast<size_t>(llama_vocab_n_tokens(llama_model_get_vocab(model_.get()))),
        .max_context = placement.context,
        .max_sequences = placement.sequences,
        .max_step_tokens = std::min<size_t>(kStepTokens, llama_n_batch(context_.get())),
        .efficient_tokens = placement.gpu_layers == 0 ? kPageTokens : kStepTokens,
    };
  }

  const EngineInfo& info() const override { return info_; }
  size_t free_tokens() const override { return cells_ - residents_.running_cells(); }
  size_t shared_tokens(Prefix prefix) const override {
    return residents_.closest_running(shareable(prefix)).tokens;
  }

  std::unique_ptr<Sequence> resume(Prefix prefix, PageTable pages, PageTable checkpoint) override {
    const auto [id, resident] = take_cells(prefix);
    auto sequence = std::make_unique<Slot>(*this, id);
    for (size_t begin = resident; begin < prefix.tokens.size();) {
      const size_t page = begin / kPageTokens;
      const size_t end = std::min((page + 1) * kPageTokens, prefix.tokens.size());
      mover_.load_page(id, begin, end, HostPages::address(pages[page]));
      begin = end;
    }
    if (!checkpoint.empty()) mover_.load_checkpoint(id, checkpoint);
    residents_.append(id, prefix.tokens.subspan(resident));
    return sequence;
  }

  void submit(std::span<const Slice> slices) override {
    drop_idle();
    Batch batch(context_.get());
    for (const Slice& slice : slices) {
      batch.add(static_cast<Slot*>(slice.sequence)->id, slice.position, slice.tokens,
                slice.outputs);
    }
    // A failure may leave cells anywhere.
    const bool was_compact = std::exchange(compact_, false);
    batch.decode();
    compact_ = was_compact;

    rows_.clear();
    for (size_t end = 0; const Slice& slice : slices) {
      residents_.append(static_cast<Slot*>(slice.sequence)->id, slice.tokens);
      end += slice.tokens.size();
      for (size_t index = end - slice.outputs; index < end; ++index)
        rows_.push_back(static_cast<int32_t>(index));
    }
    submitted_ = slices;
  }

  void wait() override {
    llama_synchronize(context_.get());
    for (size_t first = 0; const Slice& slice : std::exchange(submitted_, {})) {
      for (size_t row = 0; row < slice.outputs && !slice.logits.empty(); ++row)
        std::ranges::copy(logits(first + row), &slice.logits[row * info_.vocabulary]);
      first += slice.outputs;
    }
  }

  void sample(std::span<Draw> draws) override {
    for (Draw& draw : draws) draw.run(logits(draw.row));
  }

  void forget() override {
    drop_idle();
    llama_memory_clear(llama_get_memory(context_.get()), true);
  }

 private:
  class Slot final : public Sequence {
   public:
    Slot(LlamaEngine& engine, llama_seq_id slot) : id(slot), engine_(engine) {}
    ~Slot() override { engine_.residents_.stop(id); }

    void save_pages(PageTable pages, size_t begin, size_t end) override {
      for (size_t page = begin / kPageTokens; page * kPageTokens < end; ++page) {
        engine_.mover_.save_page(id, page * kPageTokens, std::min((page + 1) * kPageTokens, end),
                                 HostPages::address(pages[page]));
      }
    }

    bool save_checkpoint(PageTable pages, size_t length) override {
      return engine_.mover_.save_checkpoint(id, length, pages);
    }

    llama_seq_id id;

   private:
    LlamaEngine& engine_;
  };

  std::span<float> logits(size_t row) const {
    return {llama_get_logits_ith(context_.get(), rows_[row]), info_.vocabulary};
  }

  // Each sequence needs cells of its own for its sliding window, so those count as not shared.
  Prefix shareable(Prefix prefix) const {
    return prefix.first(shares_cells_ ? prefix.tokens.size() -
                                            std::min(prefix.tokens.size(), info_.checkpoint.window)
                                      : 0);
  }

  // Starts a sequence on the cells that are in the context already for the start of `prefix`.
  Residents::Overlap take_cells(Prefix prefix) {
    const auto spare = static_cast<llama_seq_id>(info_.max_sequences);
    const bool alone = !residents_.any_running();
    Residents::Overlap source = residents_.closest_running(shareable(prefix));
    // libllama attends over all cells up to the last in use. Scattered ones would slow the whole
    // reply, and loading them again costs less.
    if (alone && compact_ && shares_cells_) source = residents_.closest_idle(prefix);

    if (source.tokens > 0) mover_.share(source.sequence, spare, 0, source.tokens);
    std::vector<Residents::Cell> cells = residents_.cells(source);
    drop_idle();
    if (alone && source.tokens == 0) llama_memory_clear(llama_get_memory(context_.get()), false);
    const llama_seq_id id = residents_.start(prefix.space, std::move(cells));
    if (source.tokens > 0) mover_.share(spare, id, 0, source.tokens);
    mover_.drop(spare);
    compact_ = alone;
    return {id, source.tokens};
  }

  // A finished sequence's cells stay for its next turn, but only while nothing else runs.
  void drop_idle() {
    for (const llama_seq_id id : residents_.remove_idle()) mover_.drop(id);
  }

  llama_model_ptr model_;
  llama_context_ptr context_;
  StateMover mover_;
  Residents residents_;
  size_t cells_;
  bool shares_cells_;
  bool compact_ = true;  // The cells in use are one sequence's, in order from the first.
  EngineInfo info_;
  std::span<const Slice> submitted_;
  std::vector<int32_t> rows_;  // For each row of logits, its token's place in the batch.
};

}  // namespace

std::unique_ptr<Engine> make_engine(const GgufFile& file, const EngineOptions& options) {
  if (options.kv_type == GGML_TYPE_I16)
    throw Error("--kv-type i16 is for the native engine; with llama, give f16 or q8_0");
  file.check_unchanged();
  const Footprint footprint = measure(file.path(), kv_type_of(options));
  const Placement placement =
      Placement::choose(footprint, options, Library::get(), usable_memory());
  return std::make_unique<LlamaEngine>(file, footprint, placement, LongRope(file, placement),
                                       options);
}

}  // namespace reprise::llama
