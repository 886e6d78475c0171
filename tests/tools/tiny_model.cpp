// tiny_model ARCHITECTURE OUT.gguf [CONTEXT [CONTROL_TOKEN...]]: writes a small model with random
// weights. The architecture `qwen3-0.6b` has the whole shape of that model, for benchmarks.
#include "support/tiny_model.h"

#include <cstdio>

int main(int argc, char** argv) try {
  if (argc < 3) return 2;
  reprise::testing::TinyModel model{
      .architecture = argv[1], .hidden_size = 128, .heads = 2, .kv_heads = 1, .head_size = 64};
  if (model.architecture == "qwen3-0.6b") {
    model = {.architecture = "qwen3",
             .layers = 28,
             .hidden_size = 1024,
             .intermediate_size = 3072,
             .heads = 16,
             .kv_heads = 8,
             .head_size = 128,
             .is_tied = true,
             .least_vocabulary = 151'936};
  }
  if (argc > 3) {
    model.context = std::stoul(argv[3]);
    model.control_tokens.assign(argv + 4, argv + argc);
  }
  model.write(argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
