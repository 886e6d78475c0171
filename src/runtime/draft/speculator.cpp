#include "runtime/draft/speculator.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/clock.h"

namespace reprise::draft {
namespace {

Proposal& proposal_of(ReplyState& state, Source source) {
  return state.proposals[static_cast<size_t>(source)];
}

double expected_tokens(const ReplyState& state, const Proposal& proposal) {
  const std::vector<double> chances = state.acceptance.chances(proposal);
  return std::reduce(chances.begin(), chances.end());
}

const Proposal& best_proposal(const ReplyState& state) {
  return *std::ranges::max_element(
      state.proposals, {}, [&](const Proposal& each) { return expected_tokens(state, each); });
}

// Holds the last proposals against the tokens that have come since, and drops them.
void learn(ReplyState& state, TokenSpan tokens) {
  const TokenSpan drawn = tokens.subspan(std::exchange(state.position, tokens.size()));
  if (const Proposal& own = proposal_of(state, Source::kModel); !own.empty() && !drawn.empty())
    state.model_rate.add(own.front().token == drawn.front());
  for (Proposal& proposal : state.proposals)
    state.acceptance.learn(std::exchange(proposal, {}), drawn);
}

}  // namespace

void Speculator::plan(std::span<const Reply> replies) {
  for (const Reply& reply : replies) reply.task->set_draft({});
  if (replies.empty() || replies.size() > most_tokens_) return;
  const size_t spare = most_tokens_ + 1 - replies.size();
  for (const Reply& reply : replies) {
    learn(*reply.state, reply.task->tokens());
    look_up(reply, std::min(spare, reply.task->draft_room()));
  }
  try {
    if (asks_model_) ask_model(replies, spare);
  } catch (const std::exception& error) {
    spdlog::warn("the draft {} has failed, and is no longer used: {}",
                 model_ != nullptr ? "model" : "head", error.what());
    asks_model_ = false;
  }

  struct Row {
    double chance;
    size_t reply;
    Token token;
  };
  std::vector<Row> rows;
  for (size_t index = 0; index < replies.size(); ++index) {
    const ReplyState& state = *replies[index].state;
    const Proposal& best = best_proposal(state);
    for (size_t i = 0; const double chance : state.acceptance.chances(best))
      rows.push_back({chance, index, best[i++].token});
  }
  // The likeliest rows are taken while each raises the step's tokens for its time.
  std::ranges::stable_sort(rows, std::greater(), &Row::chance);
  std::vector<Tokens> drafts(replies.size());
  auto tokens = static_cast<double>(replies.size());
  for (size_t taken = 0; taken < std::min(spare, rows.size()); ++taken) {
    const Row& row = rows[taken];
    if (row.chance * cost_.of_step(replies.size() + taken) < cost_.of_row() * tokens) break;
    tokens += row.chance;
    drafts[row.reply].push_back(row.token);
  }
  for (size_t index = 0; index < replies.size(); ++index)
    replies[index].task->set_draft(drafts[index]);
}

void Speculator::remember(const Task& ended) {
  if (remembers_ && most_tokens_ > 0)
    history_.add(ended.sequence(), ended.tokens().size() - ended.generated(), ended.owner());
}

void Speculator::look_up(const Reply& reply, size_t most) const {
  if (most == 0) return;
  ReplyState& state = *reply.state;
  const TokenSpan tokens = reply.task->tokens();
  proposal_of(state, Source::kContext) = state.context.propose(tokens, tokens, most);
  proposal_of(state, Source::kDraftText) =
      state.draft_text.propose(reply.task->draft_text(), tokens, most);
  proposal_of(state, Source::kHistory) = history_.propose(reply.task->sequence(), most);
  // A grammar forces bytes. The model may cut them otherwise, and join the last to what follows.
  const Tokens forced = reply.task->sampler().forced_tokens();
  for (size_t i = 0; i < std::min(most, forced.size()); ++i) {
    proposal_of(state, Source::kGrammar)
        .push_back(
            {forced[i], Source::kGrammar, i + 1 < forced.size() ? kGrades - 2 : kGrades / 2});
  }
}

// A guess has to pay for its row, and for its share of a step of the draft model.
double Speculator::least_chance_to_guess(size_t replies) const {
  const auto count = static_cast<double>(replies);
  const double step = cost_.unit_ms() > 0 ? model_pace_.ms() / cost_.unit_ms() : 0;
  return (cost_.of_row() + (step / count)) * count / cost_.of_step(replies);
}

// A draft model that does not pay is tried again now and then, since the text may have changed.
bool Speculator::starts_guessing(const Reply& reply, double least_chance) {
  constexpr size_t kLongestPause = 48;
  constexpr double kEnoughTokens = 3;
  ReplyState& state = *reply.state;
  if (reply.task->draft_room() == 0 || expected_tokens(state, best_proposal(state)) > kEnoughTokens)
    return false;
  if (state.model_rate.value() < least_chance && ++state.model_pause < kLongestPause) return false;
  state.model_pause = 0;
  if (model_ == nullptr) return reply.task->can_draft();
  if (!state.reader) state.reader = model_->open();
  if (!state.reader) return false;
  state.reader->follow(reply.task->tokens());
  model_->catch_up(*state.reader);
  return true;
}

// One more token for each reply, which has so many guesses `ahead` of its last token.
std::vector<std::optional<Guess>> Speculator::guess(std::span<const Reply> replies, size_t ahead) {
  std::vector<Draw> draws;
  std::vector<DraftModel::Reader*> readers;
  for (const Reply& reply : replies) {
    draws.push_back(reply.task->sampler().draw_for_draft(ahead));
    draws.back().row = readers.size();
    readers.push_back(reply.state->reader.get());
  }
  if (model_ != nullptr) return model_->guess(readers, draws);

  std::vector<Slice> slices;
  for (const auto [task, state] : replies) {
    const Token& last =
        ahead == 0 ? task->tokens().back() : proposal_of(*state, Source::kModel).back().token;
    slices.push_back(task->slice_for_head(ahead, {&last, 1}));
  }
  engine_.draft(slices);
  engine_.sample(draws);
  std::vector<std::optional<Guess>> guesses;
  std::ranges::transform(draws, std::back_inserter(guesses), guess_of);
  return guesses;
}

void Speculator::ask_model(std::span<const Reply> replies, size_t most) {
  const double least_chance = least_chance_to_guess(replies.size());
  std::vector<Reply> guessing;
  for (const Reply& reply : replies) {
    if (starts_guessing(reply, least_chance)) guessing.push_back(reply);
  }
  for (size_t ahead = 0; !guessing.empty() && most >= guessing.size(); ++ahead) {
    most -= guessing.size();
    const Clock::time_point start = Clock::now();
    const std::vector<std::optional<Guess>> guesses = guess(guessing, ahead);
    model_pace_.add(1, milliseconds_since(start));
    for (size_t i = 0; const Reply& reply : std::exchange(guessing, {})) {
      const std::optional<Guess>& next = guesses[i++];
      if (!next || std::cmp_greater_equal(next->token, engine_.info().vocabulary)) continue;
      ReplyState& state = *reply.state;
      Proposal& proposal = proposal_of(state, Source::kModel);
      proposal.push_back(*next);
      const double next_chance =
          state.acceptance.chances(proposal).back() * state.model_rate.value();
      // The more that a step already brings, the more a further guess has to.
      const double worth = (1 + expected_tokens(state, proposal)) /
                           (1 + (least_chance * static_cast<double>(proposal.size())));
      if (proposal.size() < reply.task->draft_room() && next_chance > least_chance * worth)
        guessing.push_back(reply);
    }
  }
}

}  // namespace reprise::draft
