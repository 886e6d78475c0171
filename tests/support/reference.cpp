#include "support/reference.h"

#include <llama-cpp.h>

#include "base/error.h"
#include "engine/llama/batch.h"
#include "model/libllama.h"

namespace reprise::testing {

std::vector<float> libllama_logits(const std::filesystem::path& model, const Tokens& tokens) {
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
  if (!context) throw Error("libllama: {}", first_ggml_error());
  llama::Batch batch(context.get());
  batch.add(0, 0, tokens, tokens.size());
  batch.decode();

  const float* logits = llama_get_logits(context.get());
  const auto vocabulary =
      static_cast<size_t>(llama_vocab_n_tokens(llama_model_get_vocab(weights.get())));
  return {logits, logits + (tokens.size() * vocabulary)};
}

}  // namespace reprise::testing
