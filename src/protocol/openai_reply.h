// OpenAI's replies, stream events and errors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "chat/reply.h"
#include "chat/request.h"

namespace reprise::openai {

/// Writes one request's replies in the API that it came through: whole, or as server-sent events.
class ReplyWriter {
 public:
  ReplyWriter(const Request& request, const std::string& id, std::string model, int64_t created);

  /// `replies` has each choice's deltas, appended.
  Json whole(std::span<const Delta> replies, const Usage& usage);

  std::string stream_delta(const Delta& delta);
  std::string stream_end(const Usage& usage) const;
  static std::string stream_error(const RequestError& error);

 private:
  struct Progress {
    bool started = false;
    size_t characters = 0;
  };

  Json envelope(Json choices, bool streamed) const;
  std::string event(Json choice) const;
  Json choice(const Delta& delta, const char* key, Json content);
  Json completion_logprobs(const Delta& delta);

  bool is_chat_;
  bool with_logprobs_;
  bool stream_usage_;
  std::string id_;
  std::string model_;
  int64_t created_;
  std::vector<Progress> progress_;
};

int error_status(const RequestError& error);
Json error_body(const RequestError& error);

}  // namespace reprise::openai
