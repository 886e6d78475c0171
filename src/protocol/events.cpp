#include "protocol/events.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "protocol/field.h"

namespace reprise {
namespace {

Json event_data(std::string_view text) {
  if (text.empty()) return nullptr;
  Json parsed = text.starts_with('{') ? json_or_null(text) : Json();
  return parsed.is_null() ? Json(text) : std::move(parsed);
}

}  // namespace

bool is_error_reply(const Json& data) {
  return member(data, "type") == "error" || !member(data, "error").is_null();
}

const Json& reply_in(const Json& data) {
  for (const char* key : {"message", "response"}) {
    if (const Json& wrapped = member(data, key); wrapped.is_object()) return wrapped;
  }
  return data;
}

bool Event::has_output() const {
  const Json& choices = member(data, "choices");
  if (!choices.is_array()) return data.contains("delta") || data.contains("candidates");
  if (choices.empty()) return false;
  const Json& delta = member(choices.front(), "delta");
  for (const auto& [key, value] : delta.items()) {
    if (key != "role" && !value.empty() && value != Json("")) return true;
  }
  return delta.is_null();
}

bool Event::is_only_usage() const {
  return member(data, "choices").empty() && member(data, "usage").is_object();
}

bool Event::ends_choice() const {
  const auto any_has = [&](const char* list, const char* key) {
    return std::ranges::any_of(member(data, list),
                               [&](const Json& one) { return member(one, key).is_string(); });
  };
  return ends_stream() || any_has("choices", "finish_reason") ||
         any_has("candidates", "finishReason");
}

bool Event::ends_stream() const {
  constexpr std::array kTypes = {"message_stop", "response.completed", "response.incomplete",
                                 "response.failed"};
  const Json& type = member(data, "type");
  return data == "[DONE]" || is_error_reply(data) ||
         std::ranges::any_of(kTypes, [&](const char* last) { return type == last; });
}

void EventReader::feed(std::string_view bytes) {
  buffer_.erase(0, start_) += bytes;
  line_ -= start_;
  searched_ -= std::exchange(start_, 0);
}

std::optional<Event> EventReader::next() {
  while (true) {
    searched_ = std::min(buffer_.find_first_of("\r\n", searched_), buffer_.size());
    // A CR at the very end may be half of a line's end.
    const std::string_view ending = std::string_view(buffer_).substr(searched_, 2);
    if (ending.empty() || ending == "\r") return std::nullopt;
    const std::string_view line = std::string_view(buffer_).substr(line_, searched_ - line_);
    line_ = searched_ += ending == "\r\n" ? 2 : 1;
    if (line.starts_with("data:")) data_.append(line.substr(5)) += '\n';
    if (!line.empty()) continue;
    Event event{buffer_.substr(start_, line_ - start_), event_data(trim(data_))};
    data_.clear();
    start_ = line_;
    return event;
  }
}

}  // namespace reprise
