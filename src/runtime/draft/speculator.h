#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "cache/pace.h"
#include "runtime/draft/draft_model.h"
#include "runtime/draft/history.h"
#include "runtime/draft/lookup.h"
#include "runtime/draft/step_cost.h"
#include "runtime/task.h"

namespace reprise::draft {

/// What a `Speculator` keeps of one reply from step to step.
struct ReplyState {
  Acceptance acceptance;
  Lookup context{Source::kContext};
  Lookup draft_text{Source::kDraftText};
  /// Each source's last proposal, which was for the tokens from `position` on.
  std::array<Proposal, kSources> proposals;
  size_t position = 0;

  std::unique_ptr<DraftModel::Reader> reader;
  /// Of all the guesses of the draft model or head, whatever their grade.
  HitRate model_rate{0.7};
  /// The steps since the draft model last guessed.
  size_t model_pause = 0;
};

/// Chooses the draft tokens of each decoding step, for the most tokens a second that are to be
/// expected from the acceptance and the costs that it measures. They change no reply.
class Speculator {
 public:
  struct Reply {
    Task* task;
    ReplyState* state;
  };

  /// A step with drafts has at most `most_tokens + 1` rows, and there are none unless `engine`
  /// verifies them. Earlier replies are drafted from only if it `remembers`. `model` is null, or
  /// must outlive it, and takes the place of the engine's own draft head.
  Speculator(Engine& engine, size_t most_tokens, bool remembers, DraftModel* model = nullptr)
      : engine_(engine),
        most_tokens_(engine.info().verifies_drafts ? most_tokens : 0),
        remembers_(remembers),
        model_(model),
        asks_model_(model != nullptr || engine.info().has_draft_head) {}

  /// Gives the replies of a step that has no prefill their drafts, by `Task::set_draft`.
  void plan(std::span<const Reply> replies);
  /// That step has run.
  void add_step(size_t replies, size_t rows, double ms) { cost_.add(replies, rows, ms); }

  void remember(const Task& ended);
  void erase(std::span<const Owner> owners) { history_.erase(owners); }

 private:
  void look_up(const Reply& reply, size_t most) const;
  void ask_model(std::span<const Reply> replies, size_t most);
  bool starts_guessing(const Reply& reply, double least_chance);
  std::vector<std::optional<Guess>> guess(std::span<const Reply> replies, size_t ahead);
  double least_chance_to_guess(size_t replies) const;

  Engine& engine_;
  size_t most_tokens_;
  bool remembers_;
  DraftModel* model_;
  bool asks_model_;
  History history_;
  StepCost cost_;
  Pace model_pace_;  // Of the draft model's steps.
};

}  // namespace reprise::draft
