#include "support/reference.h"

#include <llama-cpp.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "base/error.h"
#include "model/libllama.h"

namespace reprise::testing {
namespace {

void add(llama_batch_ext* batch, size_t at, Token token, const Image& image, bool is_image) {
  int32_t index = 0;
  if (is_image) {
    const size_t width = image.embeddings.size() / image.tokens;
    index = llama_batch_ext_add_embd(batch, 0,
                                     {&image.embeddings[(at - image.first) * width], 1, width});
  } else {
    index = llama_batch_ext_add_token(batch, 0, token);
  }
  std::array<llama_pos, 4> position{static_cast<llama_pos>(at)};
  if (!image.coordinates.empty()) std::ranges::copy(image.coordinates[at], position.begin());
  llama_batch_ext_set_pos(batch, index, position.data());
  llama_batch_ext_set_output_logits(batch, index, true);
}

}  // namespace

std::vector<float> libllama_logits(const std::filesystem::path& model, const Tokens& tokens,
                                   const Image& image) {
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
  const auto vocabulary =
      static_cast<size_t>(llama_vocab_n_tokens(llama_model_get_vocab(weights.get())));
  std::vector<float> logits;
  const auto run = [&](size_t first, size_t end, bool is_image) {
    if (first == end) return;
    const llama_batch_ext_ptr batch(llama_batch_ext_init(context.get()));
    for (size_t at = first; at < end; ++at) add(batch.get(), at, tokens[at], image, is_image);
    llama_set_causal_attn(context.get(), !is_image || image.is_causal);
    if (llama_process(context.get(), LLAMA_PROCESS_TYPE_DECODE, batch.get()) != 0)
      throw Error("libllama: {}", first_ggml_error());
    std::copy_n(llama_get_logits(context.get()), (end - first) * vocabulary,
                std::back_inserter(logits));
  };
  run(0, image.first, false);
  run(image.first, image.first + image.tokens, true);
  run(image.first + image.tokens, tokens.size(), false);
  return logits;
}

}  // namespace reprise::testing
