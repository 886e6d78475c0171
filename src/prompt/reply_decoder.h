#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "chat/reply.h"
#include "chat/request.h"
#include "model/tokenizer.h"
#include "prompt/reply_parser.h"
#include "prompt/stop_filter.h"

namespace reprise {

/// Whether a token ends a reply to a conversation.
bool ends_turn(const Tokenizer& tokenizer, const ReplyFormat& format, Token token);

/// Whether the model means a token to end this request's replies.
bool is_end_token(const Tokenizer& tokenizer, const ReplyFormat& format, const Request& request,
                  Token token);

/// Turns the tokens of one of a request's replies into deltas.
class ReplyDecoder {
 public:
  /// Its arguments must outlive it.
  ReplyDecoder(const Tokenizer& tokenizer, const ReplyFormat& format, const Request& request,
               size_t choice, ReplyParser::Start start);

  /// Takes the tokens of a prompt that is scored, which the first delta then has.
  void feed_first_prompt_token(Token token);
  void feed_prompt_token(const Sample& sample) { echo_scores_.push_back(scores_of(sample)); }

  /// Once the delta has a `finish`, the reply is over.
  Delta feed(const Sample& sample);

  /// Ends a reply that ran out of tokens.
  Delta cut_off(Finish finish);

  /// The token that must come next, to close reasoning that has used up its budget.
  std::optional<Token> forced_token() const;

  size_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  bool ends_reply(Token token) const;
  TokenScores scores_of(const Sample& sample) const;
  Delta start_delta();
  void add_text(std::string text, std::optional<Finish> finish, Delta& delta);

  const Tokenizer& tokenizer_;
  const ReplyFormat& format_;
  const Request& request_;
  size_t choice_;
  bool drop_space_ = false;
  std::string echo_;
  std::vector<TokenScores> echo_scores_;
  StopFilter filter_;
  std::optional<ReplyParser> parser_;  // For a conversation.
  std::string open_call_id_;
  bool called_ = false;
  size_t reasoning_tokens_ = 0;
  Tokens reasoning_close_;  // If there is a budget.
  size_t forced_ = 0;       // How many of those the reply has just had to take.
};

}  // namespace reprise
