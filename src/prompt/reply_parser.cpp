#include "prompt/reply_parser.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "prompt/call_reader.h"

namespace reprise {

ReplyParser::ReplyParser(const ReplyFormat& format, std::span<const Tool> tools, Start start,
                         bool constrained)
    : format_(format),
      tools_(tools),
      constrained_(constrained),
      state_(start == Start::kInReasoning ? State::kReasoning : State::kText),
      fresh_(start != Start::kInText),
      after_tag_(start == Start::kInReasoning) {
  const auto add = [&](std::string_view spelling, State next) {
    if (!spelling.empty()) tags_.push_back({spelling, next});
  };
  const CallFormat& calls = format.calls;
  add(format.reasoning.open, State::kReasoning);
  for (const auto tag :
       {format.reasoning.after, calls.text_open, calls.ignored[0], calls.ignored[1]})
    add(tag, State::kText);
  if (tools.empty()) return;
  for (const auto tag : {calls.open, calls.other_opens[0], calls.other_opens[1]})
    add(tag, State::kCall);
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

bool ReplyParser::parse_text(Delta& delta) {
  const size_t first = fresh_ ? held_.find_first_not_of(kWhitespace) : 0;
  size_t at = 0;
  for (; at < held_.size(); ++at) {
    const std::string_view rest = std::string_view(held_).substr(at);
    const bool is_first = fresh_ && at <= first;
    const bool is_bare_call =
        is_first && rest[0] == '{' && format_.calls.open.empty() && !tools_.empty();
    const auto tag = std::ranges::find_if(tags_, [&](const Tag& candidate) {
      // Further on, the model only speaks of its tag for reasoning.
      return (is_first || candidate.next != State::kReasoning) &&
             (rest.starts_with(candidate.spelling) ||
              (!ended_ && candidate.spelling.starts_with(rest)));
    });
    if (tag == tags_.end() && !is_bare_call) continue;
    const Tag found = is_bare_call ? Tag{"", State::kCall} : *tag;
    if (rest.size() < found.spelling.size()) break;

    emit(Part::Kind::kText, at, delta);
    if (found.next == State::kCall) {
      state_ = State::kCall;
      body_ = searched_ = found.spelling.size();
      tries_ = 0;
    } else {
      held_.erase(0, found.spelling.size());
      enter(found.next);
    }
    return true;
  }
  emit(Part::Kind::kText, at, delta);
  return false;
}

bool ReplyParser::parse_reasoning(Delta& delta) {
  const std::string_view close = format_.reasoning.close;
  if (const size_t end = held_.find(close); end != std::string::npos) {
    emit(Part::Kind::kReasoning, end, delta);
    held_.erase(0, close.size());
    enter(State::kText);
    return true;
  }
  size_t certain = ended_ ? held_.size() : held_.size() - std::min(held_.size(), close.size());
  while (!close.starts_with(std::string_view(held_).substr(certain))) ++certain;
  emit(Part::Kind::kReasoning, certain, delta);
  return false;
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
    searched_ = std::max(searched_, held_.size() - std::min(held_.size(), closer.size()));
    return false;
  }
  const bool may_be_whole = tries_ < kMostTries && (!cut_off_ || calls.close.empty());
  if (may_be_whole && accept_calls(held_.size(), 0, delta)) return true;
  const size_t end = next_end(body_);
  give_up_call(end == std::string::npos ? held_.size() : end + calls.close.size(), delta);
  return true;
}

bool ReplyParser::accept_calls(size_t end, size_t closer, Delta& delta) {
  std::vector<ToolCall> calls = read_calls(
      format_.calls, std::string_view(held_).substr(body_, end - body_), tools_, constrained_);
  if (calls.empty()) return false;
  for (ToolCall& call : calls) delta.add({.kind = Part::Kind::kCall, .call = std::move(call)});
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
  held_.erase(0, size);
}

void ReplyParser::enter(State state) {
  state_ = state;
  space_.clear();
  fresh_ = after_tag_ = true;
}

}  // namespace reprise
