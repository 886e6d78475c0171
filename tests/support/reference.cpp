#include "support/reference.h"

#include <llama-cpp.h>

#include "base/error.h"
#include "model/libllama.h"

namespace reprise::testing {

std::vector<float> libllama_logits(const std::filesystem::path& model, Tokens tokens) {
  start_libllama();
  llama_model_params model_params = llama_model_default_params();
  model_params.n_gpu_layers = 0;
  const llama_model_ptr weights(llama_model_load_from_file(model.c_str(), model_params));
  if (!weights) throw Error("libllama: {}", first_ggml_error());

  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_batch = static_cast<uint32_t>(tokens.size());
  params.n_threads = params.n_threads_batch = 2;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  const llama_context_ptr context(llama_init_from_model(weights.get(), params));
  std::vector<int8_t> wanted(tokens.size(), 1);
  llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int32_t>(tokens.size()));
  batch.logits = wanted.data();
  if (!context || llama_decode(context.get(), batch) != 0)
    throw Error("libllama: {}", first_ggml_error());

  const float* logits = llama_get_logits(context.get());
  const auto vocabulary =
      static_cast<size_t>(llama_vocab_n_tokens(llama_model_get_vocab(weights.get())));
  return {logits, logits + (tokens.size() * vocabulary)};
}

}  // namespace reprise::testing
