// logits {native|native-q8|libllama} MODEL: reads token ids, and writes each one's logits as raw
// floats. `native-q8` keeps keys and values in Q8_0.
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
  if (const std::string_view name = argv[1]; name.starts_with("native")) {
    const GgufFile file(argv[2]);
    const auto engine =
        native::make_engine(file, 2, name == "native" ? GGML_TYPE_F16 : GGML_TYPE_Q8_0);
    logits = testing::Driver(*engine, tokens).finish();
  } else {
    logits = testing::libllama_logits(argv[2], tokens);
  }
  return std::fwrite(logits.data(), sizeof(float), logits.size(), stdout) == logits.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
