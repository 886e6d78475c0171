#include "serving/tool_loop.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace reprise {

ToolLoop::ToolLoop(Backend& backend, const Request& request, compose::Settings settings,
                   compose::Memory memory)
    : backend_(backend),
      composition_(request, std::move(settings), std::move(memory)),
      compaction_mode_(request.layout.compaction.mode),
      has_one_choice_(request.choices == 1),
      tokens_left_(request.max_tokens) {}

void ToolLoop::start_unless_summary_is_due() {
  if (composition_.recall_summary(backend_.summarizer())) start_first_round();
}

void ToolLoop::start() {
  if (is_started_) return;
  composition_.summarize(backend_.summarizer());
  start_first_round();
}

void ToolLoop::start_first_round() {
  is_started_ = true;
  const std::optional<Part>& summary = composition_.compaction();
  if (summary) backend_.show({*summary});
  if (!summary || compaction_mode_ == Compaction::Mode::kInReply) start_round();
}

void ToolLoop::start_round() {
  Request request = composition_.next_request();
  request.max_tokens = tokens_left_;
  backend_.start_round(std::move(request), rounds_);
  ++rounds_;
}

ToolLoop::End ToolLoop::run() {
  start();
  if (rounds_ == 0) return End::kCompacted;
  std::optional<End> end;
  while (!end) {
    std::optional<Round> round = backend_.finish_round();
    if (!round) return End::kAbandoned;
    // Several replies cannot go on in one conversation.
    end = has_one_choice_ ? start_round_after(std::move(*round)) : End::kReplied;
  }
  for (Message& reply : backend_.visible_replies()) composition_.remember(std::move(reply));
  return *end;
}

// Answers the round's calls to our tools. Returns how the reply ends, if no further round starts.
std::optional<ToolLoop::End> ToolLoop::start_round_after(Round round) {
  const std::vector<ToolCall>& calls = round.reply.tool_calls;
  const bool goes_on =
      round.awaits_results && rounds_ <= compose::kMostRounds && !calls.empty() &&
      std::ranges::all_of(calls, [&](const ToolCall& call) { return composition_.is_own(call); });
  backend_.show(composition_.answer(std::move(round.reply)));
  if (!goes_on) return End::kReplied;
  tokens_left_ -= std::min(tokens_left_, round.output_tokens);
  if (tokens_left_ == 0) return End::kLength;
  for (const bool may_withdraw : {true, false}) {
    try {
      start_round();
      return std::nullopt;
    } catch (const ContextOverflow&) {
      if (may_withdraw) composition_.withdraw();
    }
  }
  return End::kContextFull;
}

}  // namespace reprise
