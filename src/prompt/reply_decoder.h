#pragma once

#include <cstddef>

#include "chat/reply.h"
#include "chat/request.h"
#include "model/tokenizer.h"
#include "prompt/stop_filter.h"

namespace reprise {

/// Turns the tokens of one of a request's replies into deltas.
class ReplyDecoder {
 public:
  ReplyDecoder(const Tokenizer& tokenizer, const Request& request, size_t choice);

  /// Once the delta has a `finish`, the reply is over.
  Delta feed(const Sample& sample);

  /// Ends a reply that ran out of tokens.
  Delta cut_off();

 private:
  Delta start_delta();

  const Tokenizer& tokenizer_;
  size_t choice_;
  bool ignore_end_token_;
  bool with_scores_;
  bool drop_space_;
  std::string echo_;
  StopFilter filter_;
};

}  // namespace reprise
