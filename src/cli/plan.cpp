// `plan`: how many conversations fit in a given memory. It reads no weights.
#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "engine/cuda/cuda_engine.h"
#include "engine/layers/kv_layout.h"
#include "engine/llama/footprint.h"
#include "engine/native/native_engine.h"
#include "engine/weight_files/folder.h"
#include "model/import/import.h"
#include "model/source.h"

namespace reprise {

namespace {

struct PlanOptions {
  std::string model;
  // This machine's, if it is not set.
  std::optional<size_t> memory;
  // The model's, if it is not set.
  std::optional<size_t> context;
  // What a server without a GPU would take, if it is not set.
  std::optional<ggml_type> kv_type;
  // If it is `cuda`, then `memory` is the GPU's, and without that there must be a GPU.
  std::string engine = "auto";
  bool cpu_moe = false;
};

struct PlannedModel {
  Footprint footprint;
  ggml_type kv_type;
  /// What the native engine would keep on disk by default.
  size_t weight_file_bytes = 0;
  /// If it runs on the cuda engine.
  std::optional<EngineInfo> gpu;
};

// Of the footprint's weights, `table_bytes` are only read by the row, so they take no memory of
// their own once they are in a weight file.
PlannedModel on_native_engine(Footprint model, ggml_type kv_type, size_t table_bytes) {
  const size_t bytes = model.weight_bytes;
  if (!weight_files::Settings().wants(bytes)) return {model, kv_type};
  model.weight_bytes -= table_bytes;
  return {model, kv_type, bytes};
}

// Nothing if the native engine does not run the model.
std::optional<PlannedModel> plan_native(const GgufFile& file, ggml_type kv_type) try {
  const arch::ModelSpec spec = arch::ModelSpec::read(file);
  const layers::KvLayout layout = layers::KvLayout::of(spec, kv_type);
  Footprint model{.token_bytes = layout.page().bytes / layout.page().tokens,
                  .checkpoint = layout.checkpoint(),
                  .max_context = spec.context,
                  .step_tokens = native::step_tokens(spec.experts)};
  model.checkpoint.fixed_bytes = spec.state_size() * sizeof(float);
  size_t table_bytes = 0;
  for (const std::string& name : file.tensor_names()) {
    // Tied embeddings are held twice: as a table, and repacked as the output matrix.
    const bool is_tied = name == "token_embd.weight" && !file.tensor("output.weight");
    model.weight_bytes += (is_tied ? 2 : 1) * file.tensor(name)->bytes();
    if (name.ends_with("token_embd.weight")) table_bytes += file.tensor(name)->bytes();
  }
  return on_native_engine(model, kv_type, table_bytes);
} catch (const arch::InvalidSetting&) {
  throw;
} catch (const Error&) {
  return std::nullopt;
}

PlannedModel plan_cuda(const ModelSource& source, const PlanOptions& options) {
  const TemporaryFolder scratch;
  const EngineInfo info = cuda::plan_engine(GgufFile(source.write_headers(scratch.path())),
                                            {.kv_type = options.kv_type,
                                             .context = options.context,
                                             .gpu_bytes = options.memory,
                                             .cpu_moe = options.cpu_moe},
                                            !options.memory);
  return {{.weight_bytes = info.weight_bytes,
           .token_bytes = info.page.bytes / info.page.tokens,
           .checkpoint = info.checkpoint,
           .max_context = info.max_context,
           .step_tokens = info.max_step_tokens},
          GGML_TYPE_F16,
          0,
          info};
}

PlannedModel plan_model(const PlanOptions& options) {
  const ModelSource source(options.model);
  if (options.engine == "cuda") {
    if (!source.is_gguf())
      throw Error("plan --engine cuda needs a GGUF file, and {} has safetensors", options.model);
    return plan_cuda(source, options);
  }
  if (options.cpu_moe) throw Error("--cpu-moe is for --engine cuda");
  const ggml_type type = options.kv_type.value_or(native::supported_kernels().front()->kv_type);
  if (!source.is_gguf())
    return on_native_engine(imported_footprint(source.description(), source.quant(), type), type,
                            0);
  const TemporaryFolder scratch;
  const std::filesystem::path file = source.write_headers(scratch.path());
  if (const auto model = plan_native(GgufFile(file), type)) return *model;
  if (options.kv_type == GGML_TYPE_I16)
    throw Error("--kv-type i16 is for the native engine, which does not run this model");
  const ggml_type llama_type = type == GGML_TYPE_I16 ? GGML_TYPE_F16 : type;
  return {llama::measure(file, llama_type), llama_type};
}

Json run_plan(const PlanOptions& options) {
  const auto [model, kv_type, weight_file_bytes, gpu] = plan_model(options);
  check_context(options.context, model.max_context);
  // A GPU's working memory and running state are set aside first.
  const size_t memory =
      gpu ? model.weight_bytes + *gpu->device_bytes : options.memory.value_or(usable_memory());
  const size_t context = options.context.value_or(model.max_context);
  const size_t conversation = model.conversation_bytes(context);
  Json report = {{"model", options.model},
                 {"kv_type", ggml_type_name(kv_type)},
                 {"weight_bytes", model.weight_bytes},
                 {"weight_file_bytes", weight_file_bytes},
                 {"kv_bytes_per_token", model.token_bytes},
                 {"checkpoint_bytes", model.checkpoint.most_bytes()},
                 {"max_context", model.max_context},
                 {"context", context},
                 {"conversation_bytes", conversation},
                 {"memory_bytes", memory},
                 {"conversations", (memory - std::min(memory, model.weight_bytes)) / conversation}};
  if (gpu) {
    report["gpu"] = {{"engine", gpu->description},
                     {"cache_bytes", *gpu->device_bytes},
                     {"host_bytes", gpu->host_bytes},
                     {"replies", gpu->max_sequences},
                     {"step_tokens", gpu->max_step_tokens}};
  }
  return report;
}

std::string plan_table(const Json& report) {
  const auto number = [&](const char* key) { return report.at(key).get<size_t>(); };
  const auto size = [&](const char* key) { return format_size(number(key)); };
  std::string fits =
      fmt::format("{} fit in {} with the weights", number("conversations"), size("memory_bytes"));
  if (number("weight_bytes") > number("memory_bytes"))
    fits = fmt::format("none: the weights alone are over {}", size("memory_bytes"));
  std::string weights = size("weight_bytes");
  if (number("weight_file_bytes") > 0)
    weights +=
        fmt::format(", mapped from a file of {} in the cache folder", size("weight_file_bytes"));
  if (const auto gpu = report.find("gpu"); gpu != report.end()) {
    weights +=
        fmt::format(" on the GPU, and {} in main memory", format_size(gpu->at("host_bytes")));
    fits = fmt::format("{} fit in the GPU's cache of {}, and {} replies run at once",
                       number("conversations"), format_size(gpu->at("cache_bytes")),
                       gpu->at("replies").get<size_t>());
  }
  return fmt::format(
      "Weights         {}\n"
      "KV a token      {} in {}\n"
      "A checkpoint    {}\n"
      "A conversation  {} for {} tokens, of the model's {}\n"
      "Conversations   {}",
      weights, size("kv_bytes_per_token"), report.at("kv_type").get<std::string>(),
      number("checkpoint_bytes") > 0 ? size("checkpoint_bytes") : "none needed",
      size("conversation_bytes"), number("context"), number("max_context"), fits);
}

}  // namespace

void add_plan(CLI::App& app) {
  auto options = std::make_shared<PlanOptions>();
  CLI::App& command =
      *app.add_subcommand("plan", "Size a model's memory, without downloading its weights");
  command.add_option("MODEL", options->model, kModelHelp)->required();
  add_size(command, "--memory", options->memory,
           "The memory to fit in, like 80GB [this machine's]");
  command.add_option("--ctx-size", options->context, "Tokens a conversation [the model's context]")
      ->transform(token_count());
  add_kv_type(command, options->kv_type);
  command
      .add_option("--engine", options->engine, "With cuda, the memory is an NVIDIA GPU's [auto]")
      ->check(CLI::IsMember({"auto", "cuda"}));
  command.add_flag("--cpu-moe", options->cpu_moe,
                   "With --engine cuda, keep all experts in main memory");
  set_report(command, [options] { return run_plan(*options); }, plan_table);
}

}  // namespace reprise
