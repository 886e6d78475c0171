#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "chat/reply.h"
#include "protocol/events.h"

namespace reprise {

/// What every API's reply says of itself.
struct ReplyHead {
  std::string id;
  std::string model;
  int64_t created = 0;
};

inline Json with_reuse(Json reply, const Usage& usage) {
  if (!usage.reuse.is_null()) reply["reprise"] = {{"reuse", usage.reuse}};
  return reply;
}

/// Writes one request's replies in the API that it came through: whole, or as server-sent events.
class ReplyWriter {
 public:
  ReplyWriter() = default;
  ReplyWriter(const ReplyWriter&) = delete;
  ReplyWriter& operator=(const ReplyWriter&) = delete;
  virtual ~ReplyWriter() = default;

  /// `replies` has each choice's deltas, appended.
  virtual Json whole(std::span<const Delta> replies, const Usage& usage) = 0;

  virtual std::string stream_delta(const Delta& delta, const Usage& usage) = 0;
  /// Empty if the API has no event for it.
  virtual std::string stream_progress(const PrefillProgress& /*progress*/) { return ""; }
  /// Bytes that this API's clients take as a keep-alive. There is no
  /// usage while the request waits for its turn.
  virtual std::string keep_alive(const std::optional<Usage>& usage) = 0;
  virtual std::string stream_end(const Usage& usage) = 0;
  virtual std::string stream_error(const RequestError& error) = 0;
};

}  // namespace reprise
