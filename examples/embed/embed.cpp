// embed MODEL.gguf PROMPT...: continues each prompt in turn, over one cache.
#include <future>
#include <iostream>

#include "base/machine.h"
#include "engine/native/native_engine.h"
#include "model/model.h"
#include "runtime/runtime.h"

namespace {

struct Printer final : reprise::Listener {
  explicit Printer(const reprise::Tokenizer& words) : tokenizer(words) {}

  bool on_token(const reprise::Sample& sample) override {
    std::cout << tokenizer.piece(sample.chosen.token);
    return true;
  }
  void on_end(const reprise::Outcome& outcome) override { ended.set_value(outcome); }

  const reprise::Tokenizer& tokenizer;
  std::promise<reprise::Outcome> ended;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw reprise::Error("usage: embed MODEL.gguf PROMPT...");
  const reprise::Model model(argv[1]);
  const auto engine = reprise::native::make_engine(model.file, reprise::usable_cores());
  const auto budget = reprise::Budget::plan(engine->info(), reprise::usable_memory(), {}, {});
  reprise::Runtime runtime(*engine, budget, /*reuse_prefixes=*/true, /*disk=*/{});

  for (const char* prompt : std::span(argv + 2, argv + argc)) {
    const reprise::Tokens tokens = model.tokenizer.encode(prompt, {.add_start = true});
    if (tokens.empty() || tokens.size() > runtime.context())
      throw reprise::Error("a prompt must have 1 to {} tokens", runtime.context());
    const auto printer = std::make_shared<Printer>(model.tokenizer);
    runtime.submit({{.prompt = tokens,
                     .sampling = {.temperature = 0},
                     .max_tokens = 16,
                     .listener = printer}});
    const reprise::Outcome outcome = printer->ended.get_future().get();
    std::cout << "\n[" << outcome.cached_tokens << " of " << tokens.size() << " tokens cached]\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
