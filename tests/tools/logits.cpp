// logits {libllama|native|head|f16|q8_0} MODEL [LAYERS]: reads token ids, and writes each one's
// logits as raw floats. The last two are the native engine with such pages, which can stop after
// the first LAYERS and apply the final norm and the head there. `head` gives the draft head's, for
// each token but the first.
#include <cstdio>
#include <iostream>
#include <iterator>
#include <string>
#include <string_view>

#include "engine/layers/decoder.h"
#include "engine/native/cpu_backend.h"
#include "engine/native/native_engine.h"
#include "support/driver.h"
#include "support/reference.h"

namespace reprise {
namespace {

constexpr size_t kThreads = 2;

std::unique_ptr<Engine> make_shortened(const GgufFile& file, std::optional<ggml_type> type,
                                       size_t layers) {
  constexpr size_t kStepTokens = 256;
  const native::Kernels& kernels = *native::supported_kernels().front();
  arch::ModelSpec spec = arch::ModelSpec::read(file);
  // Pages are laid out for the whole model, whose first layers may have no attention.
  const auto layout = layers::KvLayout::of(spec, type.value_or(kernels.kv_type));
  spec.keep_first(layers);
  return layers::make_decoder(
      std::move(spec), file,
      native::make_backend(layout, kStepTokens, kThreads, native::Weights(kernels)));
}

std::vector<float> head_logits(Engine& engine, const Tokens& tokens) {
  testing::Driver driver(engine, tokens);
  std::vector<float> logits;
  for (const Token token : TokenSpan(tokens).subspan(1)) {
    driver.run(1);
    std::ranges::copy(driver.ask_head(token), std::back_inserter(logits));
  }
  return logits;
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) try {
  using namespace reprise;
  if (argc != 3 && argc != 4) return 2;
  const Tokens tokens(std::istream_iterator<Token>(std::cin), {});
  std::vector<float> logits;
  if (const std::string_view name = argv[1]; name != "libllama") {
    const GgufFile file(argv[2]);
    std::optional<ggml_type> type;
    if (name != "native") type = name == "q8_0" ? GGML_TYPE_Q8_0 : GGML_TYPE_F16;
    const auto engine = argc == 4 ? make_shortened(file, type, std::stoul(argv[3]))
                                  : native::make_engine(file, kThreads, type);
    logits =
        name == "head" ? head_logits(*engine, tokens) : testing::Driver(*engine, tokens).finish();
  } else {
    logits = testing::libllama_logits(argv[2], tokens);
  }
  return std::fwrite(logits.data(), sizeof(float), logits.size(), stdout) == logits.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
