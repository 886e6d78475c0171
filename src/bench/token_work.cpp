#include "bench/token_work.h"

#include "base/error.h"
#include "engine/native/kv_layout.h"

namespace reprise::bench {

std::optional<TokenWork> TokenWork::of(const std::filesystem::path& model, ggml_type kv_type) {
  const GgufFile file(model);
  arch::ModelSpec spec;
  native::KvLayout layout;
  try {
    spec = arch::ModelSpec::read(file);
    layout = native::KvLayout::of(spec, kv_type);
  } catch (const Error&) {
    return std::nullopt;
  }
  TokenWork work;
  const char* output = file.tensor("output.weight") ? "output.weight" : "token_embd.weight";
  for (const std::string& name : file.tensor_names()) {
    if (name != output && !name.starts_with("blk.")) continue;
    const TensorView tensor = *file.tensor(name);
    const double used = name.ends_with("_exps.weight") ? static_cast<double>(spec.experts.active) /
                                                             static_cast<double>(spec.experts.count)
                                                       : 1;
    (name == output ? work.output_multiply_adds : work.layer_multiply_adds) +=
        used * static_cast<double>(tensor.rows * tensor.columns);
    work.weight_bytes += used * static_cast<double>(tensor.bytes());
  }
  // A token reads and writes all recurrent state.
  work.weight_bytes += static_cast<double>(2 * spec.state_size() * sizeof(float));
  work.position_multiply_adds =
      static_cast<double>(2 * layout.full.layers * layout.full.heads * layout.full.head_size);
  work.position_bytes = static_cast<double>(layout.page().bytes) / native::kPageTokens;
  return work;
}

}  // namespace reprise::bench
