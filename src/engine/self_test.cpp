#include "engine/self_test.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace reprise {
namespace {

class Trial {
 public:
  explicit Trial(Engine& engine) : engine_(engine), info_(engine.info()) {
    tokens_.resize(std::min(info_.page.tokens * 3 / 2, info_.max_context));
    for (size_t i = 0; i < tokens_.size(); ++i)
      tokens_[i] = static_cast<Token>(((i * 97) + 13) % info_.vocabulary);
    prefix_ = TokenSpan(tokens_).first(tokens_.size() - 1);
    const size_t pages = info_.page.pages_for(tokens_.size());
    const size_t blocks = pages * info_.checkpoint.block_pages;
    table_.resize(pages + blocks +
                  ceil_div(info_.checkpoint.bytes_at(prefix_.size()), info_.page.bytes));
    memory_ = reserve_memory(table_.size() * info_.page.bytes);
    for (size_t i = 0; i < table_.size(); ++i) table_[i] = memory_.get() + (i * info_.page.bytes);
    pages_ = PageTable(table_).first(pages);
    window_ = PageTable(table_).subspan(pages, blocks);
    checkpoint_ = PageTable(table_).subspan(pages + blocks);
  }

  std::vector<float> from_the_start(bool save) {
    engine_.forget();
    const auto sequence = engine_.resume({}, {}, {});
    const Slice slice{
        .sequence = sequence.get(), .pages = pages_, .tokens = prefix_, .window_pages = window_};
    engine_.step({&slice, 1});
    if (save) {
      sequence->save_pages(pages_, 0, prefix_.size());
      if (!checkpoint_.empty()) sequence->save_checkpoint(checkpoint_, prefix_.size());
    }
    return last_logits(*sequence);
  }

  std::vector<float> resumed() {
    return last_logits(*engine_.resume({prefix_}, pages_, checkpoint_));
  }

 private:
  std::vector<float> last_logits(Sequence& sequence) {
    std::vector<float> logits(info_.vocabulary);
    const Slice slice{.sequence = &sequence,
                      .pages = pages_,
                      .position = prefix_.size(),
                      .tokens = TokenSpan(tokens_).last(1),
                      .logits = logits,
                      .window_pages = window_};
    engine_.step({&slice, 1});
    return logits;
  }

  Engine& engine_;
  const EngineInfo& info_;
  Tokens tokens_;
  TokenSpan prefix_;
  Mapping memory_;
  std::vector<std::byte*> table_;
  PageTable pages_;
  PageTable window_;
  PageTable checkpoint_;
};

}  // namespace

SelfTest SelfTest::run(Engine& engine) {
  Trial trial(engine);
  const std::vector<float> expected = trial.from_the_start(false);
  const auto gives_expected = [&](const auto& attempt) {
    try {
      return std::ranges::equal(std::as_bytes(std::span(expected)),
                                std::as_bytes(std::span<const float>(attempt())));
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
