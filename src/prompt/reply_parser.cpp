#include "prompt/reply_parser.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/text.h"
#include "prompt/call_reader.h"
#include "prompt/literal.h"

namespace reprise {

ReplyParser::ReplyParser(const ReplyFormat& format, std::span<const Tool> tools, Start start,
                         bool constrained)
    : format_(format),
      tools_(tools),
      constrained_(constrained),
      state_(start == Start::kInReasoning ? State::kReasoning : State::kText),
      fresh_(start != Start::kInText),
      after_tag_(start == Start::kInReasoning) {
  const auto add = [&](std::string_view spelling, State next, Where where = Where::kAnywhere) {
    if (spelling.empty()) return;
    // What looks like a word is a tag only where a part of the reply starts.
    if (where == Where::kAnywhere && is_identifier_byte(spelling[0]))
      where = next == State::kCall ? Where::kLineStart : Where::kFirst;
    tags_.push_back({spelling, next, where});
  };
  add(format.reasoning.open, State::kReasoning, Where::kFirst);
  for (const std::string_view tag : format.frame() | std::views::drop(2)) add(tag, State::kText);
  add(format.reasoning.close, State::kText, Where::kFirst);
  if (!tools.empty()) {
    const CallFormat& calls = format.calls;
    add(calls.open, State::kCall);
    for (const std::string& tag : calls.other_opens) add(tag, State::kCall);
    if (calls.open.empty() && !calls.before_name.empty()) add("{", State::kCall, Where::kFirst);
    for (const Tool& tool : tools) {
      if (calls.open.empty() && calls.before_name.empty())
        add(tool.name, State::kCall, Where::kFirst);
    }
    if (calls.style == CallFormat::Style::kTagged && trim(calls.lead).empty() && !constrained)
      add(trim(calls.before_name), State::kCall, Where::kLineStart);
  }
  std::ranges::stable_sort(tags_, std::greater(),
                           [](const Tag& tag) { return tag.spelling.size(); });
}

void ReplyParser::feed(std::string_view text, Delta& delta) {
  held_ += text;
  parse(delta);
}

void ReplyParser::finish(bool cut_off, Delta& delta) {
  ended_ = true;
  cut_off_ = cut_off;
  parse(delta);
  if (state_ == State::kText && !(fresh_ && after_tag_))
    delta.add({.text = std::exchange(space_, {})});
}

// Each step returns whether it has changed the state.
void ReplyParser::parse(Delta& delta) {
  for (bool again = true; again;) {
    if (state_ == State::kText) {
      again = parse_text(delta);
    } else {
      again = state_ == State::kCall ? parse_call(delta) : parse_reasoning(delta);
    }
  }
}

// Whether the tag starts there, or may once more has come.
bool ReplyParser::is_at(size_t at, std::string_view tag) const {
  const std::string_view rest = std::string_view(held_).substr(at);
  return rest.starts_with(tag) || (!ended_ && tag.starts_with(rest));
}

bool ReplyParser::starts_line(size_t at) const {
  return at > 0 ? held_[at - 1] == '\n' : at_line_start_;
}

const ReplyParser::Tag* ReplyParser::tag_at(size_t at, bool is_first) const {
  const auto tag = std::ranges::find_if(tags_, [&](const Tag& each) {
    const bool may_stand = is_first || each.where == Where::kAnywhere ||
                           (each.where == Where::kLineStart && starts_line(at));
    return may_stand && is_at(at, each.spelling);
  });
  return tag == tags_.end() ? nullptr : &*tag;
}

bool ReplyParser::parse_text(Delta& delta) {
  const size_t first = fresh_ ? held_.find_first_not_of(kWhitespace) : 0;
  size_t at = 0;
  for (; at < held_.size(); ++at) {
    const Tag* tag = tag_at(at, fresh_ && at <= first);
    if (tag == nullptr) continue;
    const Tag& found = *tag;
    if (held_.size() - at < found.spelling.size()) break;

    emit(Part::Kind::kText, at, delta);
    if (found.next == State::kCall) {
      state_ = State::kCall;
      is_untagged_ = found.where != Where::kAnywhere && found.spelling != format_.calls.open;
      body_ = searched_ = is_untagged_ ? 0 : found.spelling.size();
      tries_ = 0;
      stream_.emplace(format_.calls, tools_, constrained_);
    } else {
      held_.erase(0, found.spelling.size());
      enter(found.next);
    }
    return true;
  }
  emit(Part::Kind::kText, at, delta);
  return false;
}

// A model may forget to close its reasoning before a call. So from a line that opens one, the
// reasoning is held until it is closed, or else the reply ends.
bool ReplyParser::parse_reasoning(Delta& delta) {
  const std::string_view close = format_.reasoning.close;
  if (const size_t end = held_.find(close, std::exchange(searched_, 0)); end != std::string::npos) {
    emit(Part::Kind::kReasoning, end, delta);
    held_.erase(0, close.size());
    enter(State::kText);
    return true;
  }
  const std::string_view open = tools_.empty() ? std::string_view() : format_.calls.open;
  size_t certain = 0;
  for (; certain < held_.size(); ++certain) {
    if (is_at(certain, close) || (!open.empty() && starts_line(certain) && is_at(certain, open)))
      break;
  }
  emit(Part::Kind::kReasoning, certain, delta);
  searched_ = held_.size() - std::min(held_.size(), close.size());
  if (!ended_ || held_.empty()) return false;
  if (cut_off_) {
    emit(Part::Kind::kReasoning, held_.size(), delta);
    return false;
  }
  enter(State::kText);
  return true;
}

// An argument may quote the closing tag, so each one is tried in turn.
bool ReplyParser::parse_call(Delta& delta) {
  constexpr size_t kMostTries = 64;
  const CallFormat& calls = format_.calls;
  const std::string_view closer = calls.close.empty() ? calls.open : calls.close;
  const auto next_end = [&](size_t from) {
    return closer.empty() ? std::string::npos : held_.find(closer, from);
  };
  for (size_t end = next_end(searched_); end != std::string::npos && tries_ < kMostTries;
       end = next_end(searched_), ++tries_) {
    if (accept_calls(end, calls.close.size(), delta)) return true;
    searched_ = end + closer.size();
  }
  if (!ended_ && tries_ < kMostTries) {
    // What may be the start of a closing tag could end the calls, and so is not theirs yet.
    stream_->advance(body(held_.size() - std::min(held_.size() - body_, closer.size())), delta);
    searched_ = std::max(searched_, held_.size() - std::min(held_.size(), closer.size()));
    return false;
  }
  const bool may_be_whole = tries_ < kMostTries && (!cut_off_ || calls.close.empty());
  if (may_be_whole && accept_calls(held_.size(), 0, delta)) return true;
  if (stream_->break_off(body(held_.size()), ended_ && cut_off_, delta)) {
    held_.clear();
    enter(State::kText);
    return true;
  }
  const size_t end = next_end(body_);
  give_up_call(end == std::string::npos ? held_.size() : end + calls.close.size(), delta);
  return true;
}

std::string_view ReplyParser::body(size_t end) const {
  return std::string_view(held_).substr(body_, end - body_);
}

bool ReplyParser::accept_calls(size_t end, size_t closer, Delta& delta) {
  std::vector<ToolCall> calls = read_calls(format_.calls, body(end), tools_, constrained_);
  if (calls.empty() || (is_untagged_ && find_tool(tools_, calls[0].name) == nullptr)) return false;
  stream_->advance(body(end), delta);
  stream_->finish(std::move(calls), delta);
  held_.erase(0, end + closer);
  enter(State::kText);
  return true;
}

void ReplyParser::give_up_call(size_t end, Delta& delta) {
  emit(Part::Kind::kText, end, delta);
  state_ = State::kText;
}

// Hands on the start of what is held, but for whitespace that may turn out to border on a tag.
void ReplyParser::emit(Part::Kind kind, size_t size, Delta& delta) {
  const std::string_view text = std::string_view(held_).substr(0, size);
  const std::string_view solid = trim_end(text);
  if (!solid.empty()) {
    const bool trims = std::exchange(fresh_, false) && after_tag_;
    delta.add({kind, trims ? std::string(trim_start(solid)) : space_.append(solid)});
    space_.clear();
  }
  space_ += text.substr(solid.size());
  if (size > 0) at_line_start_ = text.back() == '\n';
  held_.erase(0, size);
}

void ReplyParser::enter(State state) {
  state_ = state;
  space_.clear();
  fresh_ = after_tag_ = at_line_start_ = true;
  searched_ = 0;
}

}  // namespace reprise
