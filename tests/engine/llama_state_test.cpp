// What the llama engine copies, and what it keeps in its context. Each back end's tuning runs here
// on the CPU.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <llama.h>

#include <cstdlib>
#include <future>

#include "base/error.h"
#include "engine/llama/copier.h"
#include "engine/llama/llama_engine.h"
#include "engine/llama/saved_pages.h"
#include "engine/self_test.h"
#include "support/driver.h"
#include "support/property.h"
#include "support/recorder.h"

namespace {

// Calls to libllama that move more than a state's headers.
struct Transfers {
  size_t count = 0;
  size_t bytes = 0;

  size_t add(size_t size) {
    constexpr size_t kHeaderBytes = 256;
    count += size > kHeaderBytes ? 1 : 0;
    bytes += size > kHeaderBytes ? size : 0;
    return size;
  }
};

thread_local Transfers downloads, uploads;
// If set, states are reversed, as by a libllama with a layout of its own.
thread_local bool reverses_states = false;

}  // namespace

// These two stand between the engine and libllama's own.
size_t llama_state_seq_get_data_ext(llama_context* ctx, uint8_t* dst, size_t size,
                                    llama_seq_id seq_id, llama_state_seq_flags flags) {
  static const auto real = reinterpret_cast<decltype(&llama_state_seq_get_data_ext)>(
      dlsym(RTLD_NEXT, "llama_state_seq_get_data_ext"));
  const size_t written = downloads.add(real(ctx, dst, size, seq_id, flags));
  if (reverses_states) std::reverse(dst, dst + written);
  return written;
}

size_t llama_state_seq_set_data_ext(llama_context* ctx, const uint8_t* src, size_t size,
                                    llama_seq_id dest_seq_id, llama_state_seq_flags flags) {
  static const auto real = reinterpret_cast<decltype(&llama_state_seq_set_data_ext)>(
      dlsym(RTLD_NEXT, "llama_state_seq_set_data_ext"));
  if (!reverses_states) return uploads.add(real(ctx, src, size, dest_seq_id, flags));
  std::vector<uint8_t> state(src, src + size);
  std::ranges::reverse(state);
  return uploads.add(real(ctx, state.data(), size, dest_seq_id, flags));
}

namespace reprise::testing {
namespace {

using llama::KeepIdle;
using llama::Tuning;

// Its transfers have the least room, which is for nine pages.
Tuning gpu_tuning(KeepIdle keep_idle = KeepIdle::kAlways) {
  return {.keep_idle = keep_idle, .copy_threads = 3, .transfer_bytes = 0, .gathers_unpinned = true};
}

struct TinyLlama {
  explicit TinyLlama(const std::string& architecture, ggml_type type = GGML_TYPE_F16)
      : model({.architecture = architecture, .heads = 2, .kv_heads = 1, .window = 128}),
        kv_type(type) {}

  std::unique_ptr<Engine> open(size_t context, const std::optional<Tuning>& tuning,
                               bool shares_cells = true) const {
    // Back ends that cannot keep idle cells for good attend over a mask of the whole context.
    if (tuning && tuning->keep_idle != KeepIdle::kAlways) setenv("LLAMA_KV_ROWS_DISABLE", "1", 1);
    auto engine = llama::make_engine(
        GgufFile(model.path()),
        {.kv_type = kv_type, .context = context, .share_cells = shares_cells}, tuning);
    unsetenv("LLAMA_KV_ROWS_DISABLE");
    return engine;
  }

  TinyFile model;
  ggml_type kv_type;
};

template <class Action>
Transfers counted(Transfers& transfers, const Action& action) {
  transfers = {};
  action();
  return transfers;
}

// The bytes that go to the context while a prompt and its reply are computed.
size_t uploaded_for(Rig& rig, const Tokens& prompt) {
  return counted(uploads, [&] { EXPECT_EQ(rig.run(prompt, 2)->outcome->error, ""); }).bytes;
}

struct TunedModel {
  const char* name;
  const char* architecture;
  KeepIdle keep_idle = KeepIdle::kAlways;
  ggml_type kv_type = GGML_TYPE_F16;
};

std::ostream& operator<<(std::ostream& out, const TunedModel& subject) {
  return out << subject.name;
}

class LlamaOnGpu : public ::testing::TestWithParam<TunedModel> {
 protected:
  TinyLlama tiny{GetParam().architecture, GetParam().kv_type};
  Tuning tuning = gpu_tuning(GetParam().keep_idle);
};

TEST_P(LlamaOnGpu, PassesItsSelfTest) {
  const SelfTest test = SelfTest::run(*tiny.open(512, tuning));
  EXPECT_TRUE(test.restores);
  EXPECT_TRUE(test.shares_cells);
}

TEST_P(LlamaOnGpu, ARestoreInBulkGivesTheBitsOfASequenceThatNeverLeft) {
  const auto engine = tiny.open(2048, tuning);
  for (const size_t length : {1, 64, 100, 577, 1300}) {
    const auto logits_after = [&](bool leaves, bool forgets) {
      engine->forget();
      Driver driver(*engine, random_tokens(length + 20, length));
      driver.run(length / 3);
      if (length > 1) driver.save();
      driver.run(length - (length / 3));
      driver.save();
      if (leaves) {
        driver.leave();
        if (forgets) engine->forget();
        driver.come_back();
      }
      return driver.finish();
    };
    const std::vector<float> stayed = logits_after(false, false);
    EXPECT_TRUE(same_bits(logits_after(true, true), stayed)) << "from pages at " << length;
    EXPECT_TRUE(same_bits(logits_after(true, false), stayed)) << "from the context at " << length;
  }
}

// The other engine loads every hit into an empty context, a page at a time.
TEST_P(LlamaOnGpu, ARequestThatRunsAloneHasTheSameBitsWhateverIsLeftInTheContext) {
  const auto engine = tiny.open(900, tuning);
  const auto plain = tiny.open(900, Tuning{.keep_idle = tuning.keep_idle}, false);
  expect_property(6, [&] {
    Rig rig(*engine, 3000);
    Rig reference(*plain, 3000);
    engine->forget();
    std::vector<Tokens> histories(any_in(2, 10), random_tokens(128, 0));
    for (size_t turn = 1; turn < 20; ++turn) {
      if (any_in(0, 5) == 0) {
        for (size_t other = 0; other < 3; ++other)
          rig.add(random_tokens(any_in(1, 150), (100 * turn) + other), any_in(1, 20));
        rig.finish();
      }
      Tokens& history = histories[any_in(0, histories.size() - 1)];
      if (history.size() > 550) history.resize(128);
      // Its first new token is one that no other turn has there.
      history = history + Tokens{static_cast<Token>(turn)} + random_tokens(any_in(2, 300), turn);
      const size_t reply = any_in(1, 20);
      const auto job = rig.run(history, reply);
      RC_ASSERT(job->outcome->error == std::string());
      RC_ASSERT(job->scores == reference.run(history, reply)->scores);
      if (any_in(0, 1) == 0) {
        history = history + job->tokens;
      } else {
        history.pop_back();
      }
    }
  });
}

TEST_P(LlamaOnGpu, ConversationsThatOverfillTheContextTogetherKeepToTheirOwnState) {
  const auto engine = tiny.open(700, tuning);
  const auto reference = tiny.open(700, {});
  expect_property(6, [&] {
    Rig rig(*engine, any_in(20, 400));
    engine->forget();
    std::vector<std::pair<Tokens, std::shared_ptr<Recorder>>> jobs;
    for (size_t count = 0; count < 16; ++count) {
      Tokens prompt;
      if (!jobs.empty() && any_in(0, 3) > 0) {
        const auto& [earlier, job] = any_of(jobs);
        prompt = earlier + job->tokens;
      }
      prompt.resize(std::min({any_in(0, 900), prompt.size(), size_t{400}}));
      prompt = prompt + random_tokens(any_in(1, 170), count);
      jobs.emplace_back(prompt, rig.add(prompt, any_in(1, 20)));
      for (size_t steps = any_of<size_t>({0, 3, 30}); steps > 0; --steps) rig.scheduler.step();
    }
    rig.finish();
    RC_ASSERT(engine->free_tokens() == reference->free_tokens());
    for (const auto& [prompt, job] : jobs) {
      RC_ASSERT(job->outcome->error == std::string());
      const std::vector<float> logits = Driver(*reference, prompt + job->tokens).finish();
      const float* row = &logits[logits.size() - (2 * kTinyVocabulary)];
      const auto error = [&](const std::pair<Token, uint32_t>& score) {
        return std::bit_cast<float>(score.second) - row[score.first];
      };
      // Rounding stays below this, and another sequence's state moves logits by more than 1.
      const std::span scores = std::span(job->scores).last(kTinyVocabulary);
      for (const auto& score : scores) RC_ASSERT(std::abs(error(score) - error(scores[0])) < 0.6F);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(
    Engine, LlamaOnGpu,
    ::testing::Values(TunedModel{"Dense", "llama"}, TunedModel{"Window", "gemma3"},
                      TunedModel{"Hybrid", "qwen35"}, TunedModel{"Recurrent", "mamba"},
                      TunedModel{"DenseQ8", "llama", KeepIdle::kAlways, GGML_TYPE_Q8_0},
                      TunedModel{"DenseSkipping", "llama", KeepIdle::kUntilOneStartsAlone},
                      TunedModel{"HybridMasking", "lfm2", KeepIdle::kUntilAnotherRuns}),
    ::testing::PrintToStringParamName());

TEST(LlamaTransfers, AStepIsSavedInOneAndAPrefixIsLoadedInAsFewAsItsBytesAllow) {
  const TinyLlama tiny("llama");
  const auto transfers = [&](const Tuning& tuning) {
    const auto engine = tiny.open(2048, tuning);
    Driver driver(*engine, random_tokens(1566, 1));
    driver.run(30);
    driver.save();
    downloads = {};
    while (driver.remaining() > 0) {
      driver.run(512);
      driver.save();
    }
    driver.leave();
    engine->forget();
    return std::pair(downloads.count, counted(uploads, [&] { driver.come_back(); }).count);
  };
  EXPECT_THAT(transfers({}), ::testing::Pair(27, 25));
  EXPECT_THAT(transfers(gpu_tuning()), ::testing::Pair(3, 3));
  EXPECT_THAT(transfers({.copy_threads = 1}), ::testing::Pair(3, 1));
}

TEST(LlamaTransfers, ALayoutThatIsNotUnderstoodMovesAPageAtATime) {
  const TinyLlama tiny("llama");
  reverses_states = true;
  const auto engine = tiny.open(1024, gpu_tuning());
  EXPECT_TRUE(SelfTest::run(*engine).restores);
  Rig rig(*engine, 100);
  const auto cold = rig.run(random_tokens(300, 1), 5);
  engine->forget();
  uploads = {};
  EXPECT_EQ(rig.run(random_tokens(300, 1), 5)->scores, cold->scores);
  EXPECT_EQ(uploads.count, 5U);
  reverses_states = false;
}

// A sequence on pages that a test can read.
struct SavedRun {
  SavedRun(Engine& engine, size_t length)
      : tokens(random_tokens(length, 1)), store(engine.make_pages(2)) {
    pages = {store->page(0), store->page(1)};
    store->upload(pages, 0, std::vector(2 * engine.info().page.bytes, std::byte{0xFF}));
    const auto sequence = engine.resume({}, {}, {});
    const Slice slice{.sequence = sequence.get(), .tokens = tokens};
    engine.step({&slice, 1});
    sequence->save_pages(pages, 0, length);
  }

  Tokens tokens;
  std::unique_ptr<PageStore> store;
  std::vector<PageId> pages;
};

TEST(LlamaTransfers, PagesThatLackTheirPositionsAreRefusedAndTheEngineGoesOn) {
  const auto engine = TinyLlama("llama").open(512, gpu_tuning());
  SavedRun run(*engine, 100);
  engine->forget();
  std::ranges::reverse(run.pages);
  EXPECT_THAT([&] { engine->resume({TokenSpan(run.tokens).first(60)}, run.pages, {}); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("do not hold their state")));
  EXPECT_EQ(engine->free_tokens(), 512U);
  Rig rig(*engine, 100);
  EXPECT_EQ(rig.run(run.tokens, 3)->tokens.size(), 3U);
}

TEST(LlamaPages, WhatOtherTextHasLeftGoesOnlyWhenAPageIsTrimmed) {
  for (const Tuning& tuning : {Tuning(), gpu_tuning()}) {
    const auto engine = TinyLlama("llama").open(512, tuning);
    const SavedRun run(*engine, 74);
    const size_t bytes = engine->info().page.bytes;
    const auto last_page = [&] {
      std::vector<std::byte> page(bytes);
      run.store->download(run.pages, bytes, page);
      return page;
    };
    std::vector<std::byte> expected = last_page();
    const size_t used =
        llama::SavedPages::kSizeBytes + llama::SavedPages::state_in(run.pages[1], bytes).size();
    ASSERT_LT(used, bytes / 4);
    EXPECT_EQ(expected[used], std::byte{0xFF});
    std::ranges::fill(std::span(expected).subspan(used), std::byte());
    run.store->trim(std::span(run.pages).last(1), 10, false);
    EXPECT_EQ(last_page(), expected);
  }
}

TEST(LlamaPages, EachUseOfAPageComesAfterTheCopiesThatArePending) {
  llama::Copier copier(3);
  llama::SavedPages store(16, 2, copier);
  const std::array pages = {store.page(0), store.page(1)};
  std::promise<void> go;
  copier.post(16, [&, gate = go.get_future().share()](size_t part) {
    gate.wait();
    HostPages::address(pages[0])[part] = std::byte{7};
  });
  store.copy(pages[0], pages[1]);
  auto reader = std::async(std::launch::async, [&] {
    std::vector<std::byte> bytes(32);
    store.download(pages, 0, bytes);
    return bytes;
  });
  go.set_value();
  EXPECT_THAT(reader.get(), ::testing::Each(std::byte{7}));
}

TEST(LlamaIdleCells, ConversationsThatTakeTurnsLoadNothingWhileThereIsRoom) {
  for (const char* architecture : {"llama", "qwen35"}) {
    // With no tuning, this also shows that libllama still says how it attends.
    const auto engine = TinyLlama(architecture).open(4096, {});
    Rig rig(*engine, 4000);
    std::array histories = {random_tokens(300, 1), random_tokens(300, 2), random_tokens(300, 3)};
    uploads = {};
    for (size_t turn = 0; turn < 24; ++turn) {
      Tokens& history = histories[turn % 3];
      const auto job = rig.run(history, 5);
      EXPECT_EQ(job->outcome->cached_tokens > 0, turn >= 3);
      history = history + job->tokens + random_tokens(20, turn);
    }
    EXPECT_EQ(uploads.bytes, 0U) << architecture;
  }
}

TEST(LlamaIdleCells, TheConversationThatHasWaitedLongestGoesFirst) {
  const auto engine = TinyLlama("llama").open(1100, gpu_tuning());
  Rig rig(*engine, 4000);
  const auto turn = [](size_t seed) { return random_tokens(300, seed) + Tokens{1, 2}; };
  for (const size_t seed : {1, 2, 3}) rig.run(random_tokens(300, seed), 1);
  EXPECT_EQ(uploaded_for(rig, turn(1)), 0U);
  rig.run(random_tokens(300, 4), 1);
  EXPECT_EQ(engine->free_tokens(), 1100U);
  // The first had two turns, and the second was evicted.
  const size_t page = engine->info().page.bytes;
  EXPECT_LT(uploaded_for(rig, turn(1) + Tokens{3}), page);
  EXPECT_GT(uploaded_for(rig, turn(2)), 4 * page);
}

TEST(LlamaIdleCells, EachTuningKeepsThemAsLongAsItSays) {
  const TinyLlama tiny("llama");
  const auto stays = [&](KeepIdle keep_idle, bool another_runs_throughout) {
    const auto engine = tiny.open(2048, gpu_tuning(keep_idle));
    Rig rig(*engine, 4000);
    std::optional<Driver> other;
    if (another_runs_throughout) other.emplace(*engine, Tokens{1});
    rig.run(random_tokens(300, 1), 1);
    rig.run(random_tokens(300, 2), 1);
    return uploaded_for(rig, random_tokens(300, 1) + Tokens{1}) == 0;
  };
  EXPECT_FALSE(stays(KeepIdle::kUntilAnotherRuns, true));
  EXPECT_TRUE(stays(KeepIdle::kUntilOneStartsAlone, true));
  EXPECT_FALSE(stays(KeepIdle::kUntilOneStartsAlone, false));
  EXPECT_TRUE(stays(KeepIdle::kAlways, false));
}

TEST(LlamaIdleCells, TheyServeNoOtherNamespaceAndNothingThatWasForgottenOrHasLeftTheCache) {
  const auto engine = TinyLlama("llama").open(2048, gpu_tuning());
  const SavedRun run(*engine, 100);
  const auto loads = [&](std::string_view space) {
    return counted(uploads, [&] { engine->resume({run.tokens, space}, run.pages, {}); }).count;
  };
  EXPECT_EQ(loads("other"), 1U);
  EXPECT_EQ(loads(""), 0U);
  engine->forget();
  EXPECT_EQ(loads(""), 1U);
  EXPECT_EQ(Rig(*engine, 100).run(run.tokens, 1)->outcome->computed_tokens, 100U);
}

TEST(LlamaTuning, FollowsWhatABackEndsAttentionPaysForIdleCells) {
  const std::string masks = "resolve_fused_ops: Flash Attention enabled\n";
  const std::string lists = masks + "resolve_fused_ops: Flash Attention over K/V rows enabled\n";
  const auto keeps = [](const char* backend, const std::string& log, ggml_type type) {
    return Tuning::choose(backend, log, type, 4).keep_idle;
  };
  EXPECT_EQ(keeps("MTL", lists, GGML_TYPE_F16), KeepIdle::kAlways);
  EXPECT_EQ(keeps("", lists, GGML_TYPE_Q8_0), KeepIdle::kAlways);
  EXPECT_EQ(keeps("CUDA", lists, GGML_TYPE_Q8_0), KeepIdle::kUntilAnotherRuns);
  EXPECT_EQ(keeps("Vulkan", masks, GGML_TYPE_F16), KeepIdle::kUntilOneStartsAlone);
  EXPECT_EQ(keeps("Vulkan", "", GGML_TYPE_F16), KeepIdle::kUntilAnotherRuns);
  EXPECT_EQ(keeps("ROCm", masks, GGML_TYPE_F16), KeepIdle::kUntilAnotherRuns);
}

}  // namespace
}  // namespace reprise::testing
