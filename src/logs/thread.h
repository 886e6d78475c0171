#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "logs/entry.h"

namespace reprise::logs {

/// Follows one agent through a transcript, and makes an entry of each of its replies.
class Thread {
 public:
  Thread() = default;
  explicit Thread(std::string id, std::string parent = "")
      : next_{.thread = std::move(id), .parent = std::move(parent)} {}

  const std::string& id() const { return next_.thread; }

  /// A user's message or a tool's result, with which the next request starts. `content` is a text,
  /// or a list of parts.
  void add_input(std::optional<int64_t> time, const Json& content);
  /// Something that breaks the cache for the next request. The first counts, or a compaction.
  void add_event(Reason reason, std::string path, std::string advice);
  /// A setting that a cache depends on. A change of it is an event.
  void set(const std::string& path, const Json& value, Reason reason = Reason::kSettingChanged);

  /// Gives `entry`, which has its key, its place in the thread, and the time of its request.
  Entry reply(Entry entry);

 private:
  Turn next_;
  std::optional<int64_t> asked_ms_;
  std::map<std::string, std::string> settings_;
};

}  // namespace reprise::logs
