// Which layers slide, recur or share their keys is written in libllama's code for each
// architecture, and not in the file. So libllama sets up a context without allocating it, and we
// read the sizes from its log, since its C API has no call for them. A test holds them to what a
// real one saves.
#include "engine/llama/footprint.h"

#include <llama-cpp.h>

#include <cmath>
#include <cstdio>
#include <sstream>
#include <string>

#include "base/error.h"
#include "model/libllama.h"

namespace reprise::llama {
namespace {

// The log has hundredths of a MiB. Over this many cells, that is exact to the byte.
constexpr uint32_t kCells = 1U << 16U;

struct CellBytes {
  size_t full = 0;
  size_t sliding = 0;
  size_t recurrent = 0;
};

CellBytes read_sizes(const std::string& log) {
  CellBytes bytes;
  bool slides = false;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("creating") != std::string::npos)
      slides = line.find(" SWA KV") != std::string::npos;
    const size_t at = line.find(": size = ");
    double mebibytes = 0;
    double cells = 0;
    if (at == std::string::npos ||
        std::sscanf(line.c_str() + at, ": size = %lf MiB (%lf cells", &mebibytes, &cells) != 2) {
      continue;
    }
    size_t& attention = slides ? bytes.sliding : bytes.full;
    (line.find("), R (") != std::string::npos ? bytes.recurrent : attention) +=
        static_cast<size_t>(std::llround(mebibytes * (1U << 20U) / cells));
  }
  return bytes;
}

CellBytes cell_bytes(llama_model* model, ggml_type kv_type, uint32_t sequences) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = kCells;
  params.n_seq_max = params.n_batch = params.n_ubatch = sequences;
  params.type_k = params.type_v = kv_type;
  params.swa_full = true;
  params.kv_unified = true;
  llama_context_ptr context;
  const std::string log =
      record_ggml_log([&] { context.reset(llama_init_from_model(model, params)); });
  if (!context) {
    throw Error("libllama cannot run this model with --kv-type {}: {}", ggml_type_name(kv_type),
                first_ggml_error());
  }
  if (llama_get_memory(context.get()) == nullptr) throw Error("this model does not generate text");
  return read_sizes(log);
}

}  // namespace

Footprint measure(const std::filesystem::path& model, ggml_type kv_type) {
  start_libllama();
  llama_model_params params = params_without_weights();
  params.no_alloc = true;
  const llama_model_ptr shell(llama_model_load_from_file(model.c_str(), params));
  if (!shell) throw Error("libllama cannot run this model: {}", first_ggml_error());
  if (llama_model_has_encoder(shell.get()) || llama_model_is_diffusion(shell.get())) {
    throw Error("this model does not generate text token by token");
  }

  CellBytes bytes = cell_bytes(shell.get(), kv_type, 1);
  // Recurrent state has a cell for each sequence, and is really allocated.
  const bool recurs = llama_model_is_recurrent(shell.get()) || llama_model_is_hybrid(shell.get());
  if (recurs && bytes.recurrent < 1U << 20U) bytes = cell_bytes(shell.get(), kv_type, 128);
  if (bytes.full + bytes.sliding + bytes.recurrent == 0) {
    throw Error("this build of libllama does not tell the size of a model's state");
  }
  const auto window = static_cast<size_t>(bytes.sliding > 0 ? llama_model_n_swa(shell.get()) : 0);
  const auto vocabulary =
      static_cast<size_t>(llama_vocab_n_tokens(llama_model_get_vocab(shell.get())));
  return {
      .weight_bytes = llama_model_size(shell.get()),
      .token_bytes = bytes.full,
      .checkpoint = {bytes.recurrent, window, bytes.sliding},
      .max_context = static_cast<size_t>(llama_model_n_ctx_train(shell.get())),
      .layers = static_cast<size_t>(llama_model_n_layer(shell.get())),
      .working_values = vocabulary + (16 * static_cast<size_t>(llama_model_n_embd(shell.get()))),
  };
}

}  // namespace reprise::llama
