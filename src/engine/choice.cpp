#include "engine/choice.h"

#include <spdlog/spdlog.h>

#include <fstream>
#include <optional>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "engine/arch/settings.h"
#include "engine/build.h"
#include "engine/cuda/cuda_engine.h"
#include "engine/cuda/self_test.h"
#include "engine/layers/decoder.h"
#include "engine/llama/fingerprint.h"
#include "engine/llama/library.h"
#include "engine/llama/llama_engine.h"
#include "engine/native/native_engine.h"
#include "engine/quants/held.h"
#include "engine/self_test.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

bool uses_gpu(const EngineOptions& options) {
  return options.gpu_layers != 0U && !llama::Library::get().gpus.empty();
}

std::optional<std::string> reason_for_llama(const GgufFile& file, const EngineOptions& options) {
  if (options.kv_type == GGML_TYPE_I16 || embeds_last_token(file)) return std::nullopt;
  if (uses_gpu(options)) return "there is a GPU";
  for (const std::string& name : file.tensor_names()) {
    const ggml_type type = file.tensor(name)->type;
    if (name.starts_with("blk.") && quants::held_type(type) != type) {
      return fmt::format("the native engine has no kernels for {}", ggml_type_name(type));
    }
  }
  return std::nullopt;
}

// A file that records a passed self-test. A failure is tried again, in case its cause has gone.
class PassMark {
 public:
  /// `facts` are all that the result depends on, beside the file.
  PassMark(const GgufFile& file, const std::string& facts, const fs::path& cache_folder)
      : model_(file.path()),
        path_(cache_folder / "self-tests" /
              sha256_hex(fmt::format("{} {} {}", REPRISE_VERSION, file.digest(cache_folder), facts))
                  .substr(0, 32)) {}

  bool exists() const { return fs::exists(path_); }

  // In a folder that cannot be written, the test just runs at every start.
  void write() const {
    std::error_code ignored;
    fs::create_directories(path_.parent_path(), ignored);
    std::ofstream(path_) << model_.string() << '\n';
  }

 private:
  fs::path model_;
  fs::path path_;
};

std::unique_ptr<Engine> start_cuda(const GgufFile& file, const EngineOptions& options,
                                   const fs::path& cache_folder) {
  // This also refuses a model that does not fit, before any of it is read.
  const PassMark mark(file, cuda::plan_engine(file, options).kv_fingerprint, cache_folder);
  if (!mark.exists()) {
    const float distance = cuda::run_self_test(file, options);
    spdlog::info("self-test: the GPU gives the same logits in any batch, {:.2f}% from the CPU's",
                 100 * distance);
    mark.write();
  }
  return cuda::make_engine(file, layers::spec_for(file, options), options);
}

// Null, with a line in the log, if there is a GPU and another engine has to run the model on it.
std::unique_ptr<Engine> try_cuda(const GgufFile& file, const EngineOptions& options,
                                 const fs::path& cache_folder) {
  if (options.gpu_layers == 0U || options.kv_type == GGML_TYPE_I16 || !cuda::is_available())
    return nullptr;
  try {
    if (options.gpu_layers.value_or(SIZE_MAX) < arch::ModelSpec::read(file).layers.size())
      throw Error("--gpu-layers leaves layers on the CPU");
    return start_cuda(file, options, cache_folder);
  } catch (const Error& error) {
    spdlog::warn("the cuda engine is not used: {}", error.what());
    return nullptr;
  }
}

ChosenEngine start_llama(const GgufFile& file, std::string reason, EngineOptions options,
                         const fs::path& cache_folder) {
  if (embeds_last_token(file)) throw Error("the llama engine gives no embeddings");
  ChosenEngine chosen{llama::make_engine(file, options), std::move(reason)};
  if (!llama::has_pages(file)) {
    spdlog::warn("libllama cannot save a part of this model's state, so no prompt is reused");
    chosen.restores = false;
    return chosen;
  }
  const PassMark mark(
      file,
      fmt::format("{} {} {} {}", llama::engine_build(), llama::library_fingerprint(),
                  ggml_type_name(llama::kv_type_of(options)),
                  options.gpu_layers.value_or(SIZE_MAX)),
      cache_folder);
  if (mark.exists()) return chosen;

  const SelfTest test = SelfTest::run(*chosen.engine);
  chosen.restores = test.restores;
  if (!test.restores) {
    spdlog::warn(
        "self-test: libllama does not restore this model's state exactly, so no prompt is reused");
  } else if (!test.shares_cells) {
    spdlog::warn(
        "self-test: sequences of this model cannot share state in libllama, so each is restored "
        "from pages");
    options.share_cells = false;
    chosen.engine.reset();
    chosen.engine = llama::make_engine(file, options);
  } else {
    spdlog::info("self-test: a restored sequence gives the same logits");
    mark.write();
  }
  return chosen;
}

}  // namespace

bool may_use_gpu(const std::string& name, const EngineOptions& options) {
  if (name == "auto" && options.gpu_layers != 0U && cuda::is_available()) return true;
  return name == "cuda" || (name != "native" && uses_gpu(options));
}

ChosenEngine choose_engine(const GgufFile& file, const std::string& name,
                           const EngineOptions& options, const fs::path& cache_folder) {
  const std::string asked = "--engine says so";
  if (name == "cuda") {
    if (options.gpu_layers)
      spdlog::warn("--gpu-layers has no effect: the cuda engine runs all layers");
    return {start_cuda(file, options, cache_folder), asked};
  }
  if (std::unique_ptr<Engine> engine =
          name == "auto" ? try_cuda(file, options, cache_folder) : nullptr)
    return {std::move(engine), "it runs this model on the GPU, and has passed its self-test"};
  if (options.gpu_layers > 0U && (name == "native" || !uses_gpu(options))) {
    spdlog::warn("--gpu-layers has no effect: {}",
                 name == "native" ? "the native engine uses no GPU" : "libllama finds no GPU");
  }
  if (name == "native") return {native::make_engine(file, options), asked};
  std::optional<std::string> reason = asked;
  if (name == "auto") {
    try {
      reason = reason_for_llama(file, options);
      if (!reason)
        return {native::make_engine(file, options), "it runs this model, and no GPU is in use"};
    } catch (const arch::InvalidSetting&) {
      throw;
    } catch (const Error& error) {
      // Where libllama fails too, ours is often the message that names the fault.
      try {
        return start_llama(file, error.what(), options, cache_folder);
      } catch (const Error& second) {
        throw Error("{}. The native engine says: {}", second.what(), error.what());
      }
    }
  }
  return start_llama(file, *reason, options, cache_folder);
}

}  // namespace reprise
