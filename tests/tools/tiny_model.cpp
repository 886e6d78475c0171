// tiny_model ARCHITECTURE OUT.gguf [CONTEXT [CONTROL_TOKEN...]]: writes a small model with random
// weights.
#include "support/tiny_model.h"

#include <cstdio>

int main(int argc, char** argv) try {
  if (argc < 3) return 2;
  reprise::testing::TinyModel model{
      .architecture = argv[1], .width = 128, .heads = 2, .kv_heads = 1, .head_size = 64};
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
