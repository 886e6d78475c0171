#include "engine/llama/batch.h"

#include "base/error.h"
#include "model/libllama.h"

namespace reprise::llama {

void Batch::add(llama_seq_id sequence, size_t position, std::span<const Token> tokens,
                size_t outputs, std::span<const EmbeddedTokens> embedded) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (!embedded.empty() && position + i == embedded[0].position + embedded[0].count)
      embedded = embedded.subspan(1);
    const int32_t index =
        embedded.empty() || position + i < embedded[0].position
            ? llama_batch_ext_add_token(batch_.get(), sequence, tokens[i])
            : llama_batch_ext_add_embd(batch_.get(), sequence,
                                       {embedded[0].row(position + i - embedded[0].position), 1,
                                        embedded[0].rows.size() / embedded[0].count});
    if (index < 0) throw Error("libllama refused the token {} with status {}", tokens[i], index);
    const auto place = static_cast<llama_pos>(position + i);
    llama_batch_ext_set_pos(batch_.get(), index, &place);
    llama_batch_ext_set_output_logits(batch_.get(), index, i + outputs >= tokens.size());
  }
}

void Batch::decode() {
  capture_ggml_log();
  const int32_t status = llama_process(context_, LLAMA_PROCESS_TYPE_DECODE, batch_.get());
  if (status != 0) throw Error("libllama failed with status {}: {}", status, first_ggml_error());
}

}  // namespace reprise::llama
