#include "prompt/reply_decoder.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "prompt/reply_grammar.h"

namespace reprise {

bool ends_turn(const Tokenizer& tokenizer, const ReplyFormat& format, Token token) {
  const std::string& piece = tokenizer.piece(token);
  if (tokenizer.ends_reply(token)) return piece.empty() || !format.uses(piece);
  return !piece.empty() && piece == format.calls.end;
}

// A grammar ends with any token that ends a turn.
bool is_end_token(const Tokenizer& tokenizer, const ReplyFormat& format, const Request& request,
                  Token token) {
  return request.conversation() != nullptr || request.output ? ends_turn(tokenizer, format, token)
                                                             : tokenizer.ends_reply(token);
}

ReplyDecoder::ReplyDecoder(const Tokenizer& tokenizer, const ReplyFormat& format,
                           const Request& request, size_t choice, ReplyParser::Start start)
    : tokenizer_(tokenizer),
      format_(format),
      request_(request),
      choice_(choice),
      filter_(request.stop) {
  if (const Conversation* conversation = request.conversation()) {
    drop_space_ = tokenizer.prefixes_space() && !conversation->continues && !request.output;
    const bool may_call = request.tool_choice.mode != ToolChoice::Mode::kNone;
    parser_.emplace(format, may_call ? conversation->tools : std::span<const Tool>(), start,
                    needs_grammar(request));
    if (request.reasoning_budget) reasoning_close_ = tokenizer.encode(format.reasoning.close);
  }
  if (!request.echo) return;
  const Prompt& prompt = request.prompts[choice / request.choices];
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    echo_ = *text;
  } else {
    for (const Token token : std::get<Tokens>(prompt)) echo_ += tokenizer.piece(token);
  }
}

// A start token that the tokenizer has added is no part of the text.
void ReplyDecoder::feed_first_prompt_token(Token token) {
  const std::string& piece = tokenizer_.piece(token);
  const bool is_added = tokenizer_.is_control(token) && !echo_.starts_with(piece);
  echo_scores_.push_back({{is_added ? "" : piece}});
}

Delta ReplyDecoder::feed(const Sample& sample) {
  const Token token = sample.chosen.token;
  Delta delta = start_delta();
  if (ends_reply(token)) {
    add_text(filter_.flush(), Finish::kStop, delta);
    return delta;
  }

  if (request_.sampling.top_logprobs) delta.scores.push_back(scores_of(sample));
  forced_ = forced_token() == token ? forced_ + 1 : 0;
  if (parser_ && parser_->in_reasoning()) ++reasoning_tokens_;
  std::string_view piece = tokenizer_.piece(token);
  if (tokenizer_.is_control(token) && !(parser_ && format_.uses(piece))) return delta;
  if (std::exchange(drop_space_, false) && piece.starts_with(' ')) piece.remove_prefix(1);
  std::string text = filter_.feed(piece);
  delta.stop_string = filter_.stop();
  add_text(std::move(text), filter_.stopped() ? std::optional(Finish::kStopString) : std::nullopt,
           delta);
  return delta;
}

Delta ReplyDecoder::cut_off(Finish finish) {
  Delta delta = start_delta();
  add_text(filter_.flush(), finish, delta);
  return delta;
}

std::optional<Token> ReplyDecoder::forced_token() const {
  if (forced_ >= reasoning_close_.size() || !parser_->in_reasoning() ||
      reasoning_tokens_ < *request_.reasoning_budget)
    return std::nullopt;
  return reasoning_close_[forced_];
}

bool ReplyDecoder::ends_reply(Token token) const {
  return std::ranges::count(request_.stop_tokens, token) > 0 ||
         (!request_.ignore_end_token && is_end_token(tokenizer_, format_, request_, token));
}

TokenScores ReplyDecoder::scores_of(const Sample& sample) const {
  TokenScores scores{{tokenizer_.piece(sample.chosen.token), sample.chosen.logprob}};
  scores.top.reserve(sample.top.size());
  for (const ScoredToken& top : sample.top)
    scores.top.push_back({tokenizer_.piece(top.token), top.logprob});
  return scores;
}

Delta ReplyDecoder::start_delta() {
  Delta delta{.choice = choice_, .scores = std::exchange(echo_scores_, {})};
  delta.add({.text = std::exchange(echo_, {})});
  return delta;
}

void ReplyDecoder::add_text(std::string text, std::optional<Finish> finish, Delta& delta) {
  delta.finish = finish;
  if (!parser_) {
    delta.add({.text = std::move(text)});
    return;
  }
  parser_->feed(text, delta);
  if (finish) parser_->finish(*finish != Finish::kStop, delta);
  for (size_t index = 0; index < delta.parts.size(); ++index) {
    Part& part = delta.parts[index];
    if (part.kind != Part::Kind::kCall) continue;
    if (open_call_id_.empty()) open_call_id_ = random_hex(24);
    part.call.id = open_call_id_;
    if (part.is_open) continue;
    open_call_id_.clear();
    if (finish && *finish != Finish::kStop && !part.call.arguments.is_object()) continue;
    called_ = true;
    if (request_.tool_choice.parallel) continue;
    delta.parts.resize(index + 1);
    delta.finish = Finish::kStop;
  }
  if (called_ && delta.finish && !is_cut_off(*delta.finish)) delta.finish = Finish::kToolCalls;
}

}  // namespace reprise
