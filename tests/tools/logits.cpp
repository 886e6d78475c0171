// logits {native|libllama} MODEL: reads token ids, and writes each one's logits as raw floats.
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
  if (std::string_view(argv[1]) == "native") {
    const GgufFile file(argv[2]);
    const auto engine = native::make_engine(file, 2);
    logits = testing::Driver(*engine, tokens).finish();
  } else {
    logits = testing::libllama_logits(argv[2], tokens);
  }
  return std::fwrite(logits.data(), sizeof(float), logits.size(), stdout) == logits.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
