#include "prompt/call_stream.h"

#include <algorithm>
#include <utility>

#include "prompt/call_reader.h"
#include "prompt/literal.h"

namespace reprise {

// Each reading starts at the top, so they get rarer as the text grows.
void CallStream::advance(std::string_view text, Delta& delta) {
  for (; next_read_ <= text.size(); next_read_ += std::max<size_t>(8, next_read_ / 128))
    read(text.substr(0, next_read_), false, delta);
}

void CallStream::read(std::string_view text, bool is_cut_off, Delta& delta) {
  std::vector<ToolCall> calls = read_unfinished_calls(format_, text, tools_, constrained_);
  while (whole_calls_ + 1 < calls.size()) send_whole(std::move(calls[whole_calls_]), delta);
  if (whole_calls_ >= calls.size()) return;
  const auto& start = calls.back().arguments.get_ref<const std::string&>();
  // A custom tool's text does not show that it is broken, so only the limit may end it early.
  if (find_tool(tools_, calls.back().name)->custom) {
    if (!is_cut_off) return;
    std::string_view closed = calls.back().arguments.get_ref<std::string&>().append("\"}");
    name_ = calls.back().name;
    sent_ = string_in(member(take_json(closed).value_or(Json()), kCustomInput));
    return;
  }
  if (start.size() <= sent_.size() || !start.starts_with(sent_)) return;
  name_ = calls.back().name;
  delta.add({.kind = Part::Kind::kCall,
             .text = start.substr(sent_.size()),
             .call = {.name = name_, .arguments = Json::object()},
             .is_open = true});
  sent_ = start;
}

void CallStream::send_whole(ToolCall call, Delta& delta) {
  const std::string text = dump_json(call.arguments);
  // What was sent cannot be taken back, so it stays unfinished, and the true call follows it.
  if (!name_.empty() && (name_ != call.name || !text.starts_with(sent_))) close_unfinished(delta);
  delta.add(
      {.kind = Part::Kind::kCall, .text = text.substr(sent_.size()), .call = std::move(call)});
  name_.clear();
  sent_.clear();
  ++whole_calls_;
}

void CallStream::close_unfinished(Delta& delta) {
  delta.add({.kind = Part::Kind::kCall,
             .call = {.name = std::exchange(name_, {}), .arguments = std::exchange(sent_, {})}});
}

void CallStream::finish(std::vector<ToolCall> calls, Delta& delta) {
  while (whole_calls_ < calls.size()) send_whole(std::move(calls[whole_calls_]), delta);
  if (!name_.empty()) close_unfinished(delta);
}

bool CallStream::break_off(std::string_view text, bool is_cut_off, Delta& delta) {
  constexpr size_t kMostStepsBack = 128;
  constexpr size_t kNameBytes = 64;
  advance(text, delta);
  // The text may end between two strings.
  for (size_t back = 0; is_cut_off && back < std::min(text.size(), kMostStepsBack); ++back) {
    const std::string_view start = text.substr(0, text.size() - back);
    if (read_unfinished_calls(format_, start, tools_, constrained_).empty()) continue;
    read(start, true, delta);
    break;
  }
  if (const Tool* tool = called_tool(format_, text, tools_);
      is_cut_off && name_.empty() && tool != nullptr)
    name_ = tool->name;
  // A tag and the start of a name are no text of the assistant's.
  if (name_.empty())
    return whole_calls_ > 0 || (is_cut_off && !format_.open.empty() && text.size() < kNameBytes);
  close_unfinished(delta);
  return true;
}

}  // namespace reprise
