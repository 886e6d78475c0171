#include "engine/self_test.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "engine/own_pages.h"

namespace reprise {
namespace {

class Trial {
 public:
  explicit Trial(Engine& engine)
      : engine_(engine),
        info_(engine.info()),
        tokens_(test_tokens(info_, info_.page.tokens * 3 / 2)),
        prefix_(TokenSpan(tokens_).first(tokens_.size() - 1)),
        own_(engine, tokens_.size()) {}

  std::vector<float> from_the_start(bool save) {
    engine_.forget();
    const auto sequence = engine_.resume({}, {}, {});
    const Slice slice{.sequence = sequence.get(),
                      .pages = own_.pages,
                      .tokens = prefix_,
                      .window_pages = own_.blocks};
    engine_.step({&slice, 1});
    if (save) {
      sequence->save_pages(own_.pages, 0, prefix_.size());
      if (!own_.checkpoint.empty()) sequence->save_checkpoint(own_.checkpoint, prefix_.size());
    }
    return last_logits(*sequence);
  }

  std::vector<float> resumed() {
    return last_logits(*engine_.resume({prefix_}, own_.pages, own_.checkpoint));
  }

 private:
  std::vector<float> last_logits(Sequence& sequence) {
    std::vector<float> logits(info_.vocabulary);
    const Slice slice{.sequence = &sequence,
                      .pages = own_.pages,
                      .position = prefix_.size(),
                      .tokens = TokenSpan(tokens_).last(1),
                      .preceding = prefix_,
                      .outputs = 1,
                      .logits = logits,
                      .window_pages = own_.blocks};
    engine_.step({&slice, 1});
    return logits;
  }

  Engine& engine_;
  const EngineInfo& info_;
  Tokens tokens_;
  TokenSpan prefix_;
  OwnPages own_;
};

}  // namespace

Tokens test_tokens(const EngineInfo& info, size_t count) {
  Tokens tokens(std::min(count, info.max_context));
  for (size_t i = 0; i < tokens.size(); ++i)
    tokens[i] = static_cast<Token>(((i * 97) + 13) % info.vocabulary);
  return tokens;
}

bool same_bits(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
}

SelfTest SelfTest::run(Engine& engine) {
  Trial trial(engine);
  const std::vector<float> expected = trial.from_the_start(false);
  const auto gives_expected = [&](const auto& attempt) {
    try {
      return same_bits(expected, attempt());
    } catch (const Error& error) {
      spdlog::debug("self-test: {}", error.what());
      return false;
    }
  };

  SelfTest result;
  if (gives_expected([&] { return trial.from_the_start(true); })) {
    result.shares_cells = gives_expected([&] { return trial.resumed(); });
    engine.forget();
    result.restores = gives_expected([&] { return trial.resumed(); });
  }
  engine.forget();
  return result;
}

}  // namespace reprise
