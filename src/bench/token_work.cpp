#include "bench/token_work.h"

#include "base/error.h"
#include "engine/native/config.h"

namespace reprise::bench {

std::optional<TokenWork> TokenWork::of(const std::filesystem::path& model, ggml_type kv_type) {
  const GgufFile file(model);
  native::Config config;
  try {
    config = native::Config::read(file, kv_type);
  } catch (const Error&) {
    return std::nullopt;
  }
  TokenWork work;
  const char* output = file.tensor("output.weight") ? "output.weight" : "token_embd.weight";
  for (const std::string& name : file.tensor_names()) {
    if (name != output && !name.starts_with("blk.")) continue;
    const TensorView tensor = *file.tensor(name);
    (name == output ? work.output_multiply_adds : work.layer_multiply_adds) +=
        static_cast<double>(tensor.rows * tensor.columns);
    work.weight_bytes += static_cast<double>(tensor.bytes());
  }
  work.position_multiply_adds =
      static_cast<double>(2 * config.layers * config.heads * config.head_size);
  work.position_bytes = static_cast<double>(config.page().bytes) / native::kPageTokens;
  return work;
}

}  // namespace reprise::bench
