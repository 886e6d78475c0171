#include "prompt/reply_decoder.h"

#include <utility>

namespace reprise {

ReplyDecoder::ReplyDecoder(const Tokenizer& tokenizer, const Request& request, size_t choice)
    : tokenizer_(tokenizer),
      choice_(choice),
      ignore_end_token_(request.ignore_end_token),
      with_scores_(request.sampling.top_logprobs.has_value()),
      drop_space_(tokenizer.prefixes_space() &&
                  std::holds_alternative<Conversation>(request.prompts.front())),
      filter_(request.stop) {
  if (!request.echo) return;
  const Prompt& prompt = request.prompts[choice / request.choices];
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    echo_ = *text;
  } else {
    for (const Token token : std::get<Tokens>(prompt)) echo_ += tokenizer.piece(token);
  }
}

Delta ReplyDecoder::feed(const Sample& sample) {
  const Token token = sample.chosen.token;
  Delta delta = start_delta();
  if (tokenizer_.ends_reply(token) && !ignore_end_token_) {
    delta.text += filter_.flush();
    delta.finish = Finish::kStop;
    return delta;
  }

  if (with_scores_) {
    TokenScores& scores = delta.scores.emplace_back();
    scores.chosen = {tokenizer_.piece(token), sample.chosen.logprob};
    for (const ScoredToken& top : sample.top) {
      scores.top.push_back({tokenizer_.piece(top.token), top.logprob});
    }
  }
  if (tokenizer_.is_control(token)) return delta;
  std::string_view piece = tokenizer_.piece(token);
  if (std::exchange(drop_space_, false) && piece.starts_with(' ')) piece.remove_prefix(1);
  delta.text += filter_.feed(piece);
  if (filter_.stopped()) delta.finish = Finish::kStop;
  return delta;
}

Delta ReplyDecoder::cut_off() {
  Delta delta = start_delta();
  delta.text += filter_.flush();
  delta.finish = Finish::kLength;
  return delta;
}

Delta ReplyDecoder::start_delta() {
  return {.choice = choice_, .text = std::exchange(echo_, {})};
}

}  // namespace reprise
