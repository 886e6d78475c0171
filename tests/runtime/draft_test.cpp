#include "runtime/draft.h"

#include "engine/native/native_engine.h"
#include "support/property.h"
#include "support/recorder.h"

namespace reprise::testing {
namespace {

Tokens drafted(const Tokens& tokens, size_t most) {
  const TokenSpan draft_tokens = draft_after(tokens, most);
  return {draft_tokens.begin(), draft_tokens.end()};
}

TEST(Drafts, FollowTheLongestMatchAndGrowWithIt) {
  const Tokens text{1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  const Tokens tokens = text + Tokens{3, 4, 5, 6, 50};
  EXPECT_EQ(drafted({1}, 7), Tokens());
  EXPECT_EQ(drafted(tokens + Tokens{1, 2, 3}, 7), Tokens());
  EXPECT_EQ(drafted(tokens + Tokens{0, 3, 4, 5, 6}, 7), Tokens{50});
  EXPECT_EQ(drafted(tokens + Tokens{1, 2, 3, 4, 5, 6}, 7), (Tokens{7, 8}));
  EXPECT_EQ(drafted(tokens + Tokens{1, 2, 3, 4, 5, 6}, 1), Tokens{7});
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
