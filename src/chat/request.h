#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/sampling.h"
#include "chat/conversation.h"

namespace reprise {

/// A conversation, or raw text or tokens that go to the model as they are.
using Prompt = std::variant<Conversation, std::string, Tokens>;

/// A request for replies, whichever API it came through.
struct Request {
  std::vector<Prompt> prompts;
  /// For each prompt. Replies are numbered prompt by prompt.
  size_t choices = 1;
  size_t max_tokens = std::numeric_limits<size_t>::max();
  Sampling sampling;
  std::vector<std::string> stop;
  /// Divides a tenant's cache further.
  std::string cache_salt;
  /// The id of a handle that holds the start of the conversation.
  std::optional<std::string> handle;
  bool ignore_end_token = false;
  /// A reply to a raw prompt starts with the prompt's own text.
  bool echo = false;
  bool stream = false;
  bool stream_usage = false;
};

}  // namespace reprise
