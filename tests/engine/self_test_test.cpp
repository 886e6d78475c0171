#include "engine/self_test.h"

#include <gtest/gtest.h>

#include <cstring>

#include "engine/llama/llama_engine.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

// Loses part of what it is given to restore, as libllama has with new architectures.
class Forgetful final : public Engine {
 public:
  Forgetful(Engine& engine, bool loses_checkpoint)
      : engine_(engine), loses_checkpoint_(loses_checkpoint) {}

  const EngineInfo& info() const override { return engine_.info(); }
  void submit(std::span<const Slice> slices) override { engine_.submit(slices); }
  void wait() override { engine_.wait(); }
  void sample(std::span<Draw> draws) override { engine_.sample(draws); }
  void forget() override { engine_.forget(); }

  std::unique_ptr<Sequence> resume(Prefix prefix, PageTable pages, PageTable checkpoint) override {
    if (!prefix.tokens.empty())
      std::memset(HostPages::address((loses_checkpoint_ ? checkpoint : pages).front()) + 2048, 0,
                  256);
    return engine_.resume(prefix, pages, checkpoint);
  }

 private:
  Engine& engine_;
  bool loses_checkpoint_;
};

TEST(SelfTest, FindsStateThatIsLostFromAPageOrACheckpoint) {
  const TinyFile model({.architecture = "gemma3"});
  const auto engine = llama::make_engine(GgufFile(model.path()), {.context = 512});
  for (const bool loses_checkpoint : {false, true}) {
    Forgetful forgetful(*engine, loses_checkpoint);
    const SelfTest test = SelfTest::run(forgetful);
    EXPECT_FALSE(test.restores);
    EXPECT_EQ(test.shares_cells, !loses_checkpoint);
  }
}

}  // namespace
}  // namespace reprise::testing
