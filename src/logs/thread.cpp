#include "logs/thread.h"

#include "base/text.h"
#include "insight/title.h"

namespace reprise::logs {

void Thread::add_input(std::optional<int64_t> time, const Json& content) {
  asked_ms_ = time;
  if (!next_.previous.empty()) return;
  for (const Json& part : content) {
    std::string title =
        insight::title_of(string_in(part.is_string() ? part : member(part, "text")));
    if (!title.empty()) next_.title = std::move(title);
  }
}

void Thread::add_event(Reason reason, std::string path, std::string advice) {
  if (!next_.event || reason == Reason::kCompacted)
    next_.event = {.reason = reason, .path = std::move(path), .advice = std::move(advice)};
}

void Thread::set(const std::string& path, const Json& value, Reason reason) {
  if (value.is_null()) return;
  const std::string now = excerpt(value.is_string() ? string_in(value) : dump_json(value));
  const std::string was = std::exchange(settings_[path], now);
  if (!was.empty() && was != now && !next_.event)
    next_.event = {
        .reason = reason, .area = Miss::Area::kSettings, .path = path, .was = was, .now = now};
}

Entry Thread::reply(Entry entry) {
  entry.turn = next_;
  // A reply may be logged in several parts.
  if (entry.key == next_.previous) return entry;
  if (asked_ms_) entry.time = std::exchange(asked_ms_, std::nullopt);
  if (!entry.reported) return entry;  // The next request is compared with the last that was served.
  next_.previous = entry.key;
  next_.title.clear();
  next_.event.reset();
  return entry;
}

}  // namespace reprise::logs
