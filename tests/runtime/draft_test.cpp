#include <numeric>
#include <random>

#include "engine/native/native_engine.h"
#include "support/property.h"
#include "support/recorder.h"

namespace reprise::testing {
namespace {

Tokens tokens_of(const draft::Proposal& proposal) {
  Tokens tokens;
  for (const draft::Guess& guess : proposal) tokens.push_back(guess.token);
  return tokens;
}

TEST(ALookup, FollowsTheLongestMatchAndIsSurerOfALongerOne) {
  const Tokens tokens = Tokens{1, 2, 3, 4, 5, 6, 7, 8, 9, 10} + Tokens{3, 4, 5, 6, 50, 51};
  const auto propose = [](const Tokens& text) { return draft::Lookup({}).propose(text, text, 2); };
  EXPECT_EQ(tokens_of(propose({1})), Tokens());
  EXPECT_EQ(tokens_of(propose(tokens + Tokens{99})), Tokens());
  const draft::Proposal recent = propose(tokens + Tokens{5, 6});
  const draft::Proposal longer = propose(tokens + Tokens{1, 2, 3, 4, 5, 6});
  EXPECT_EQ(tokens_of(recent), (Tokens{50, 51}));
  EXPECT_EQ(tokens_of(longer), (Tokens{7, 8}));
  EXPECT_GT(longer.front().grade, recent.front().grade);
}

TEST(ALookup, GoesOnCopyingAfterAChangedWord) {
  Tokens text(40);
  std::iota(text.begin(), text.end(), 1);
  text = text + Tokens(text.begin(), text.begin() + 20);
  draft::Lookup lookup({});
  EXPECT_EQ(tokens_of(lookup.propose(text, text, 2)), (Tokens{21, 22}));
  text.push_back(99);
  EXPECT_EQ(tokens_of(lookup.propose(text, text, 2)), (Tokens{22, 23}));
}

TEST(ALookup, CopiesAnotherTextUpToItsEnd) {
  const Tokens text{1, 2, 3, 4, 5, 6};
  draft::Lookup lookup({});
  EXPECT_EQ(tokens_of(lookup.propose({}, Tokens{9}, 9)), Tokens());
  EXPECT_EQ(tokens_of(lookup.propose(text, Tokens{9, 1, 2, 3}, 9)), (Tokens{4, 5, 6}));
  EXPECT_EQ(tokens_of(lookup.propose(text, Tokens{9, 1, 2, 3, 4, 5, 6, 7}, 9)), Tokens());
}

TEST(TheHistory, DraftsAReplyOnlyInItsNamespaceAndUntilItsOwnerIsErased) {
  const Tokens prompt = random_tokens(30, 1);
  const Tokens reply{1, 2, 3, 4, 5, 6, 7, 8};
  const Tokens other = random_tokens(30, 2) + Tokens{1, 2, 3, 4, 5};
  const std::array owner{owner_for("resp_1")};
  draft::History history(1024);
  history.add({prompt + reply, "a"}, prompt.size(), owner[0]);
  EXPECT_EQ(tokens_of(history.propose({other, "a"}, 9)), (Tokens{6, 7, 8}));
  EXPECT_EQ(tokens_of(history.propose({prompt, "a"}, 9)), reply);
  EXPECT_EQ(tokens_of(history.propose({other, "b"}, 9)), Tokens());

  history.erase(owner);
  EXPECT_EQ(tokens_of(history.propose({other, "a"}, 9)), Tokens());
  // A reply may still have been running.
  history.add({prompt + reply, "a"}, prompt.size(), owner[0]);
  EXPECT_EQ(tokens_of(history.propose({other, "a"}, 9)), Tokens());
}

TEST(TheHistory, KeepsTheLatestRepliesThatFit) {
  draft::History history(1024);
  const auto drafted = [&](size_t seed) {
    return history.propose({TokenSpan(random_tokens(100, seed)).first(20)}, 99).size();
  };
  for (size_t seed = 0; seed < 30; ++seed) {
    history.add({random_tokens(100, seed)}, 10, Owner::kListed);
    for (size_t back = 0; back <= std::min<size_t>(seed, 5); ++back)
      EXPECT_EQ(drafted(seed - back), 80U) << seed;
    if (seed >= 10) EXPECT_EQ(drafted(seed - 10), 0U) << seed;
  }
}

TEST(AStepCost, FindsWhatARowAddsThoughStepsGetSlowerWithDepth) {
  for (const double row : {0.03, 0.1, 0.4}) {
    draft::StepCost cost;
    for (size_t step = 0; step < 300; ++step) {
      const size_t rows = 1 + ((step * step) % 7);
      cost.add(
          1, rows,
          (10 + (0.02 * static_cast<double>(step))) * (1 + (row * static_cast<double>(rows - 1))));
    }
    EXPECT_NEAR(cost.of_row(), row, row / 10);
    EXPECT_NEAR(cost.unit_ms(), 16, 1);
  }
}

TEST(Acceptance, FollowsWhatEachSourceGetsRight) {
  const draft::Proposal right{{1, draft::Source::kContext, 0}};
  const draft::Proposal wrong{{2, draft::Source::kHistory, draft::kGrades - 1}};
  draft::Acceptance acceptance;
  for (size_t i = 0; i < 50; ++i) {
    for (const draft::Proposal& proposal : {right, wrong}) acceptance.learn(proposal, Tokens{1});
  }
  EXPECT_GT(acceptance.rate(right[0]), 0.9);
  EXPECT_LT(acceptance.rate(wrong[0]), 0.1);
}

TEST(AListenersDraftText, IsDraftedFromAndChangesNoReply) {
  struct Knowing : Recorder {
    TokenSpan draft_text() const override { return text; }
    Tokens text;
  };
  const TinyFile model;
  const auto engine = native::make_engine(GgufFile(model.path()), 1);
  const auto reply_with = [&](Tokens text) {
    const auto reply = std::make_shared<Knowing>();
    reply->text = std::move(text);
    Rig rig(*engine, 64, false, {}, 12);
    rig.scheduler.add({random_tokens(20, 1), {.temperature = 50, .seed = 1}, 150, reply});
    rig.finish();
    return reply;
  };
  const auto unaided = reply_with({});
  const auto aided = reply_with(unaided->tokens);
  EXPECT_EQ(aided->tokens, unaided->tokens);
  EXPECT_GT(aided->outcome->accepted_tokens, unaided->outcome->accepted_tokens + 30);
}

class ADraftModel : public ::testing::TestWithParam<const char*> {};

TEST_P(ADraftModel, ThatIsTheModelItselfGuessesEachTokenOfASampledReply) {
  const TinyFile model({.architecture = GetParam(), .type = GGML_TYPE_Q8_0, .window = 70});
  const GgufFile file(model.path());
  const auto engine = native::make_engine(file, 1);
  const Sampling sampling{.seed = 7};
  Tokens tokens = random_tokens(40, 1);
  const auto reply = std::make_shared<Recorder>();
  Rig plain(*engine, 400, false);
  plain.scheduler.add({tokens, sampling, 100, reply});
  plain.finish();

  draft::DraftModel drafter(native::make_engine(file, 1));
  const auto reader = drafter.open();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed, cert-msc32-c, cert-msc51-cpp)
  for (size_t done = 0; done + 8 < reply->tokens.size();) {
    reader->follow(tokens);
    drafter.catch_up(*reader);
    const size_t right = random() % 4;
    // The last guesses have other random numbers, and so are mostly wrong and taken back.
    for (size_t ahead = 0; ahead < right + 2; ++ahead) {
      std::array draws{
          Draw{.settings = &sampling, .counter = done + ahead + (ahead < right ? 0 : 1000)}};
      const Token guess = drafter.guess(std::array{reader.get()}, draws).front().value().token;
      if (ahead < right) ASSERT_EQ(guess, reply->tokens[done + ahead]) << done;
    }
    for (const size_t end = done + right + 1; done < end; ++done)
      tokens.push_back(reply->tokens[done]);
  }
}

TEST_P(ADraftModel, ChangesNoBitOfRepliesThatOutgrowItsContextAndItsReaders) {
  const TinyFile model({.type = GGML_TYPE_Q8_0, .least_vocabulary = 280});
  const TinyFile small({.architecture = GetParam(), .type = GGML_TYPE_Q8_0, .window = 70});
  const auto engine = native::make_engine(GgufFile(model.path()), 1);
  draft::DraftModel drafter(native::make_engine(GgufFile(small.path()), 1));
  const auto replies = [&](size_t draft_tokens) {
    Rig rig(*engine, 400, false, {}, draft_tokens, nullptr, &drafter);
    std::vector<std::shared_ptr<Recorder>> jobs;
    for (size_t seed = 0; seed <= draft::DraftModel::kMostReplies; ++seed) {
      rig.scheduler.add({random_tokens(1 + (100 * seed), seed),
                         {.seed = seed, .top_logprobs = 2},
                         seed == 0 ? 1100U : 60U,
                         jobs.emplace_back(std::make_shared<Recorder>())});
    }
    rig.finish();
    return jobs;
  };
  const auto plain = replies(0);
  const auto drafted = replies(12);
  for (size_t i = 0; i < plain.size(); ++i) EXPECT_EQ(drafted[i]->scores, plain[i]->scores);
  EXPECT_GT(drafted[0]->outcome->drafted_tokens, 0U);
}

INSTANTIATE_TEST_SUITE_P(Drafts, ADraftModel,
                         ::testing::Values("llama", "gemma3", "lfm2", "qwen35"));

TEST(ADraftHead, IsAskedAndChangesNoBitOfRepliesColdOrWarm) {
  const TinyFile model(
      {.architecture = "qwen35moe", .type = GGML_TYPE_Q8_0, .has_draft_head = true});
  const GgufFile file(model.path());
  const auto replies = [&](size_t draft_tokens) {
    const auto engine = native::make_engine(file, EngineOptions{.draft_tokens = draft_tokens});
    Rig rig(*engine, 400, true, {}, draft_tokens);
    std::vector<std::shared_ptr<Recorder>> jobs;
    for (size_t seed = 0; seed < 4; ++seed) {
      // So hot, the random numbers all but decide. No lookup can guess those, and the head shares
      // them.
      rig.scheduler.add({random_tokens(50 + seed, 1),
                         {.temperature = 50, .seed = seed, .top_logprobs = 2},
                         150,
                         jobs.emplace_back(std::make_shared<Recorder>())});
      if (seed == 0) rig.finish();
    }
    rig.finish();
    return jobs;
  };
  const auto plain = replies(0);
  const auto drafted = replies(12);
  for (size_t i = 0; i < plain.size(); ++i) EXPECT_EQ(drafted[i]->scores, plain[i]->scores);
  EXPECT_GT(drafted[0]->outcome->accepted_tokens, 0U);
}

TEST(Drafts, ChangeNoBitOfAReplyOrOfWhatIsCached) {
  const TinyFile model({.type = GGML_TYPE_Q8_0});
  const GgufFile file(model.path());
  const auto engine = native::make_engine(file, 1);
  size_t drafted = 0;
  size_t accepted = 0;
  EXPECT_TRUE(rc::check([&] {
    Rig drafting(*engine, any_in(4, 12), true, {}, any_in(1, 12));
    Rig plain(*engine, 64, false);
    // With two likely tokens, a reply often repeats itself, and as often only seems to.
    const Sampling sampling{
        .logit_bias = {{1, 30}, {2, 28}}, .seed = any_in(0, 1000), .top_logprobs = 3};
    const auto add = [&](Rig& rig, const Tokens& prompt, size_t max_tokens) {
      auto recorder = std::make_shared<Recorder>();
      rig.scheduler.add({prompt, sampling, max_tokens, recorder});
      return recorder;
    };
    std::vector<std::pair<Tokens, std::shared_ptr<Recorder>>> jobs;
    for (size_t count = any_in(1, 3); count > 0; --count) {
      const Tokens prompt = random_tokens(any_in(1, 70), count);
      jobs.emplace_back(prompt, add(drafting, prompt, any_in(1, 70)));
    }
    drafting.finish();
    for (const auto& [prompt, job] : jobs) {
      const Tokens next = prompt + job->tokens + Tokens{9};
      const auto warm = add(drafting, next, 2);
      const auto first = add(plain, prompt, job->tokens.size());
      const auto cold = add(plain, next, 2);
      drafting.finish();
      plain.finish();
      RC_ASSERT(job->outcome->finish_reason == FinishReason::kLength);
      RC_ASSERT(job->tokens == first->tokens);
      RC_ASSERT(job->scores == first->scores);
      RC_ASSERT(warm->scores == cold->scores);
      drafted += job->outcome->drafted_tokens;
      accepted += job->outcome->accepted_tokens;
    }
  }));
  EXPECT_GT(accepted, 0U);
  EXPECT_GT(drafted, accepted);
}

}  // namespace
}  // namespace reprise::testing
