#include "cli/plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/size.h"
#include "engine/llama/footprint.h"
#include "model/import/import.h"
#include "model/source.h"

namespace reprise {

Json run_plan(const PlanOptions& options) {
  const ModelSource source(options.model);
  const TemporaryFolder scratch;
  const ggml_type kv_type = options.kv_type.value_or(GGML_TYPE_F16);
  const Footprint model = source.is_gguf()
                              ? llama::measure(source.write_headers(scratch.path()), kv_type)
                              : imported_footprint(source.description(), source.quant(), kv_type);
  check_context(options.context, model.max_context);
  const size_t memory = options.memory.value_or(usable_memory());
  const size_t context = options.context.value_or(model.max_context);
  const size_t conversation = model.conversation_bytes(context);
  return {{"model", options.model},
          {"kv_type", ggml_type_name(kv_type)},
          {"weight_bytes", model.weight_bytes},
          {"kv_bytes_per_token", model.token_bytes},
          {"checkpoint_bytes", model.checkpoint.most_bytes()},
          {"max_context", model.max_context},
          {"context", context},
          {"conversation_bytes", conversation},
          {"memory_bytes", memory},
          {"conversations", (memory - std::min(memory, model.weight_bytes)) / conversation}};
}

std::string plan_table(const Json& report) {
  const auto number = [&](const char* key) { return report.at(key).get<size_t>(); };
  const auto size = [&](const char* key) { return format_size(number(key)); };
  std::string fits =
      fmt::format("{} fit in {} with the weights", number("conversations"), size("memory_bytes"));
  if (number("weight_bytes") > number("memory_bytes"))
    fits = fmt::format("none: the weights alone are over {}", size("memory_bytes"));
  return fmt::format(
      "Weights         {}\n"
      "KV a token      {} in {}\n"
      "A checkpoint    {}\n"
      "A conversation  {} for {} tokens, of the model's {}\n"
      "Conversations   {}",
      size("weight_bytes"), size("kv_bytes_per_token"), report.at("kv_type").get<std::string>(),
      number("checkpoint_bytes") > 0 ? size("checkpoint_bytes") : "none needed",
      size("conversation_bytes"), number("context"), number("max_context"), fits);
}

}  // namespace reprise
