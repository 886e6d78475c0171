#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "chat/reply.h"

namespace reprise {

/// What every API's reply says of itself.
struct ReplyHead {
  std::string id;
  std::string model;
  int64_t created = 0;
};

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
  /// Something that says nothing, and that this API's clients take as a sign of life. There is no
  /// usage while the request waits for its turn.
  virtual std::string keep_alive(const std::optional<Usage>& usage) = 0;
  virtual std::string stream_end(const Usage& usage) = 0;
  virtual std::string stream_error(const RequestError& error) = 0;

 protected:
  static constexpr const char* kComment = ": keep-alive\n\n";

  static std::string data_event(const Json& json) { return "data: " + dump_json(json) + "\n\n"; }
  /// An event that is named for its `type`.
  static std::string typed_event(const Json& json) {
    return fmt::format("event: {}\n{}", json.at("type").get<std::string>(), data_event(json));
  }
};

}  // namespace reprise
