#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply.h"
#include "prompt/reply_format.h"

namespace reprise {

/// Hands on the calls between one `open` and its `close`, and long arguments while they are
/// written. Their pieces add up to the JSON of the arguments, however the text came.
class CallStream {
 public:
  /// The format and the tools must outlive it.
  CallStream(const CallFormat& format, std::span<const Tool> tools, bool constrained)
      : format_(format), tools_(tools), constrained_(constrained) {}

  /// `text` is all so far.
  void advance(std::string_view text, Delta& delta);
  /// Adds what is left of the `calls`, which are whole.
  void finish(std::vector<ToolCall> calls, Delta& delta);
  /// Ends a text that holds no whole calls. False if nothing of it is a call, so that it is text.
  bool break_off(std::string_view text, bool is_cut_off, Delta& delta);

 private:
  /// Up to this, a broken call can still come out as text.
  static constexpr size_t kFirstBytes = 128;

  void read(std::string_view text, bool is_cut_off, Delta& delta);
  void send_whole(ToolCall call, Delta& delta);
  void close_unfinished(Delta& delta);

  const CallFormat& format_;
  std::span<const Tool> tools_;
  bool constrained_;
  size_t next_read_ = kFirstBytes;
  size_t whole_calls_ = 0;
  // Of the call that is open.
  std::string name_, sent_;
};

}  // namespace reprise
