// logits {libllama|native|f16|q8_0} MODEL: reads token ids, and writes each one's logits as raw
// floats. The last two are the native engine with such pages.
#include <cstdio>
#include <iostream>
#include <iterator>
#include <string_view>

#include "engine/native/native_engine.h"
#include "support/driver.h"
#include "support/reference.h"

int main(int argc, char** argv) try {
  using namespace reprise;
  if (argc != 3) return 2;
  const Tokens tokens(std::istream_iterator<Token>(std::cin), {});
  std::vector<float> logits;
  if (const std::string_view name = argv[1]; name != "libllama") {
    const GgufFile file(argv[2]);
    std::optional<ggml_type> type;
    if (name != "native") type = name == "f16" ? GGML_TYPE_F16 : GGML_TYPE_Q8_0;
    const auto engine = native::make_engine(file, 2, type);
    logits = testing::Driver(*engine, tokens).finish();
  } else {
    logits = testing::libllama_logits(argv[2], tokens);
  }
  return std::fwrite(logits.data(), sizeof(float), logits.size(), stdout) == logits.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
