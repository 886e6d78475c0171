#include "prompt/format_learner.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "prompt/literal.h"
#include "prompt/reply_parser.h"

namespace reprise {
namespace {

using Style = CallFormat::Style;
using Atoms = std::vector<std::string_view>;

constexpr const char* kFirstName = "probefirst";
constexpr const char* kSecondName = "probesecond";
constexpr const char* kKeyA = "probekeya";
constexpr const char* kKeyB = "probekeyb";
constexpr const char* kValue = "probevalue";
constexpr const char* kText = "probetext";

// Such as `<tool_call>` or `[ARGS]`.
size_t tag_size(std::string_view text) {
  const bool is_angled = text.starts_with('<');
  const size_t end = is_angled ? text.find_first_of("<> \n", 1)
                               : text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_/", 1);
  if (end == text.npos || end < 2) return 0;
  return (is_angled ? text[end] == '>' : text.starts_with('[') && text[end] == ']') ? end + 1 : 0;
}

// Tags, words and single bytes, which no cut may split.
Atoms atoms_of(std::string_view text) {
  Atoms atoms;
  while (!text.empty()) {
    const auto word =
        static_cast<size_t>(std::ranges::find_if_not(text, is_identifier_byte) - text.begin());
    atoms.push_back(text.substr(0, std::max({tag_size(text), word, size_t{1}})));
    text.remove_prefix(atoms.back().size());
  }
  return atoms;
}

size_t shared_start(std::string_view a, std::string_view b) {
  const Atoms own = atoms_of(a);
  const auto end = std::ranges::mismatch(own, atoms_of(b)).in1;
  return end == own.end() ? a.size() : end->data() - a.data();
}

size_t shared_end(std::string_view a, std::string_view b) {
  const Atoms own = atoms_of(a);
  const Atoms other = atoms_of(b);
  const auto end = std::mismatch(own.rbegin(), own.rend(), other.rbegin(), other.rend()).first;
  return end == own.rbegin() ? 0 : a.data() + a.size() - end.base()->data();
}

std::string take_start(std::string& text, size_t size) {
  std::string start = text.substr(0, size);
  text.erase(0, size);
  return start;
}

std::string take_end(std::string& text, size_t size) {
  std::string end = text.substr(text.size() - size);
  text.resize(text.size() - size);
  return end;
}

// Takes all up to `probe`, which it drops. Throws Error if there is none.
std::string take_until(std::string& text, std::string_view probe) {
  const size_t at = text.find(probe);
  if (at == text.npos) throw Error("the template does not show {}", probe);
  return take_start(text, at + probe.size()).substr(0, at);
}

// Puts slots where a piece repeats a probe, or numbers its call.
std::string with_slots(std::string text) {
  for (const auto& [probe, byte] : {std::pair{kFirstName, slot::kName},
                                    {kSecondName, slot::kName},
                                    {kKeyA, slot::kKey},
                                    {kKeyB, slot::kKey},
                                    {"call00001", slot::kId},
                                    {"call00002", slot::kId}}) {
    for (size_t at = text.find(probe); at != text.npos; at = text.find(probe, at))
      text.replace(at, std::string_view(probe).size(), 1, byte);
  }
  std::string result;
  for (const std::string_view atom : atoms_of(text))
    result += atom.size() == 1 && is_digit(atom[0]) ? std::string_view(&slot::kIndex, 1) : atom;
  return result;
}

// The assistant's turn in a conversation, as its model would write it.
class Replies {
 public:
  Replies(const RenderReply& render, const ReplyFormat& format)
      : render_(render), frame_(format.frame()), text_open_(format.text.open) {
    for (const char* name : {kFirstName, kSecondName}) {
      tools_.push_back({name, "x", parse_json(R"({"type": "object", "required": [], "properties": {
          "probekeya": {"type": "string", "description": "x"},
          "probekeyb": {"type": "object", "description": "x", "properties": {},
                        "additionalProperties": {"type": "string"}}}})")});
    }
    std::string rest = render(tools_, {Role::kAssistant, kText}, false);
    before_text_ = take_until(rest, kText);
    const bool has_turn_end = !trim(rest).empty();
    rest = render(tools_, {Role::kAssistant, kText}, true);
    take_until(rest, kText);
    for (std::string_view ending = after_frame(rest); !ending.empty() && stops_.size() < 2;) {
      const size_t size = tag_size(ending);
      if (size == 0 && !stops_.empty()) break;
      stops_.emplace_back(ending.substr(0, size > 0 ? size : ending.find_first_of(kWhitespace)));
      ending = trim_start(ending.substr(stops_.back().size()));
    }
    // Some templates end a turn with calls by a tag of its own.
    const ToolCall call{.name = kFirstName, .arguments = {{kKeyA, kValue}}};
    std::string calls = rendered({call, call}, false);
    if (calls.empty()) calls = rendered({call}, false);
    const Atoms atoms = atoms_of(trim_end(calls));
    has_own_end_ = has_turn_end && !atoms.empty() && end_in(calls) == std::string::npos;
    if (has_own_end_) stops_.emplace_back(atoms.back());
  }

  std::span<const Tool> tools() const { return tools_; }

  /// Empty if the template refuses.
  std::string of(std::vector<ToolCall> calls) const {
    const std::string text = rendered(std::move(calls), false);
    return text.substr(0, end_in(text));
  }

  /// The tag that follows a call before its result, unless it ends any turn.
  std::string end_of(const ToolCall& call) const {
    const std::string reply = of({call});
    const std::string rest = rendered({call}, true);
    if (!rest.starts_with(reply)) return "";
    const std::string_view next = trim_start(std::string_view(rest).substr(reply.size()));
    const std::string tag(next.substr(0, tag_size(next)));
    return has_own_end_ || std::ranges::count(stops_, tag) == 0 ? tag : "";
  }

  std::string_view after_frame(std::string_view text) const {
    for (size_t size = 0; size != text.size();) {
      size = text.size();
      for (const std::string_view tag : frame_) {
        text = trim_start(text);
        if (text.starts_with(tag)) text.remove_prefix(tag.size());
      }
    }
    return text;
  }

  /// Whether a reply without calls could have this text too.
  bool is_frame(std::string_view text) const {
    const auto has = [&](std::string_view tags) { return contains_any(tags, {text}); };
    return std::ranges::any_of(stops_, has) || std::ranges::any_of(frame_, has);
  }

 private:
  size_t end_in(std::string_view text) const {
    const size_t last = std::min(text.rfind("probe"), text.size());
    size_t end = std::string::npos;
    for (const std::string& stop : stops_) end = std::min(end, text.find(stop, last));
    return end;
  }

  std::string rendered(std::vector<ToolCall> calls, bool goes_on) const {
    for (size_t index = 0; ToolCall& call : calls) call.id = fmt::format("call0000{}", ++index);
    std::string text =
        render_(tools_, {.role = Role::kAssistant, .tool_calls = std::move(calls)}, goes_on);
    const size_t marked = before_text_.ends_with(text_open_) ? text_open_.size() : 0;
    return text.erase(0, std::min(shared_start(text, before_text_), before_text_.size() - marked));
  }

  const RenderReply& render_;
  std::vector<std::string_view> frame_;
  std::string_view text_open_;
  std::vector<Tool> tools_;
  std::string before_text_;
  bool has_own_end_ = false;
  // The first tags after a text, which end its turn and open the next.
  std::vector<std::string> stops_;
};

ToolCall probe_call(const char* name, Json arguments) {
  return {.name = name, .arguments = std::move(arguments)};
}

// Cuts the text of two calls at their probes, and finds what the pieces have in common.
class CallLearner {
 public:
  CallLearner(const RenderReply& render, const ReplyFormat& frame) : replies_(render, frame) {}

  CallFormat learn() {
    const Json arguments = {{kKeyA, kValue}, {kKeyB, kValue}};
    const ToolCall first = probe_call(kFirstName, arguments);
    std::string text = replies_.of({first, probe_call(kSecondName, arguments)});
    format_.is_parallel = contains_any(text, {kSecondName});
    if (!format_.is_parallel) text = replies_.of({first});
    text = replies_.after_frame(text);

    const std::string head = take_until(text, kFirstName);
    const std::string after_name = take_until(text, kKeyA);
    format_.first_index = std::ranges::count(atoms_of(head + " " + after_name), "1") > 0 ? 1 : 0;
    head_ = with_slots(head);
    format_.after_name = with_slots(after_name);
    format_.after_key = with_slots(take_until(text, kValue));
    const std::string between_keys = with_slots(take_until(text, kKeyB));
    take_until(text, kValue);
    if (format_.is_parallel) {
      middle_ = with_slots(take_until(text, kSecondName));
      take_until(text, kValue);
      take_until(text, kValue);
    }
    tail_ = with_slots(text);

    learn_arguments(between_keys);
    learn_open_and_close();
    learn_joints();
    if (format_.style == Style::kJson) learn_json_call();
    format_.end = replies_.end_of(first);
    return format_;
  }

 private:
  // What follows the key of a call's one argument.
  std::string after_key_of(const Json& value) const {
    std::string text = replies_.of({probe_call(kFirstName, {{kKeyA, value}})});
    take_until(text, kKeyA);
    return text;
  }

  // Drops the end of the last argument from what follows a call.
  void skip_past(std::string_view end) {
    take_until(tail_, end);
    if (format_.is_parallel) take_until(middle_, end);
  }

  void learn_arguments(std::string between_keys) {
    std::string rest = after_key_of(4711);
    const std::string before_number = with_slots(take_until(rest, "4711"));
    if (const size_t brace = format_.after_name.rfind('{');
        brace != std::string::npos && trim(format_.after_name.substr(brace + 1)) == "\"") {
      format_.style = Style::kJson;
      format_.after_name.resize(brace);
      format_.after_key.clear();
      return skip_past("}");
    }
    const std::string swapped = replies_.of({probe_call(kFirstName, {{kKeyB, "x"}, {kKeyA, "x"}})});
    format_.sorts_keys = swapped.find(kKeyA) < swapped.find(kKeyB);
    if (format_.after_key.size() > before_number.size() &&
        format_.after_key.starts_with(before_number)) {
      const std::string quote =
          take_end(format_.after_key, format_.after_key.size() - before_number.size());
      format_.style = Style::kLiteral;
      if (tag_size(quote) > 0) format_.quote = quote;
      take_until(between_keys, quote);
      format_.between = between_keys;
      return skip_past(quote);
    }
    format_.style = Style::kTagged;
    format_.before_key = take_end(between_keys, shared_end(between_keys, format_.after_name));
    take_end(format_.after_name, format_.before_key.size());
    format_.after_value = between_keys;
    skip_past(between_keys);
    if (format_.after_key != before_number) learn_type_words(before_number);
    learn_nesting();
    format_.has_cdata = contains_any(after_key_of("<\n"), {"<![CDATA["});
  }

  void learn_type_words(std::string_view before_number) {
    const size_t at = shared_start(format_.after_key, before_number);
    for (const Json& value : parse_json(R"(["x", 1, true, null, [1], {"x": 1}])")) {
      const std::string text = after_key_of(value);
      if (text.size() > at)
        format_.type_words[value.type_name()] = atoms_of(text.substr(at)).front();
    }
    format_.after_key.replace(at, format_.type_words["string"].size(), 1, slot::kType);
  }

  void learn_nesting() {
    std::string rest = after_key_of(Json::array({kValue}));
    std::string item = take_until(rest, kValue).substr(format_.after_key.size());
    if (!item.starts_with(trim(format_.before_key))) return;
    take_until(item, trim(format_.before_key));
    format_.item_key = take_until(item, format_.after_key);
  }

  // Each is the fewest tags that stand nowhere else.
  void learn_open_and_close() {
    const std::string inner = format_.after_name + format_.before_key + format_.after_key +
                              format_.after_value + format_.quote;
    const std::string_view head = std::string_view(head_).substr(0, head_.find_first_of("{\3\4"));
    size_t size = std::min(head.find_first_of("[\n"), head.size());
    for (const std::string_view atom : atoms_of(head)) {
      if (tag_size(atom) == 0) continue;
      size = atom.data() + atom.size() - head.data();
      if (!contains_any(inner, {head.substr(0, size)}) && !replies_.is_frame(head.substr(0, size)))
        break;
    }
    format_.open = take_start(head_, size);

    tail_.resize(trim_end(tail_).size());
    const Atoms atoms = atoms_of(tail_);
    if (atoms.empty() || tag_size(atoms.back()) == 0) return;
    std::string_view close;
    for (const std::string_view atom : std::views::reverse(atoms)) {
      if (tag_size(atom) == 0) continue;
      close = std::string_view(tail_).substr(atom.data() - tail_.data());
      if (!contains_any(inner, {close})) break;
    }
    // A tag that ends each call closes them only if the next one opens anew.
    if (!contains_any(middle_, {close}) || contains_any(middle_, {format_.open}))
      format_.close = take_end(tail_, close.size());
  }

  void learn_joints() {
    if (!format_.is_parallel) {
      format_.before_name = head_;
      format_.after_arguments = tail_;
      return;
    }
    format_.before_name = take_end(head_, shared_end(head_, middle_));
    take_end(middle_, format_.before_name.size());
    format_.after_arguments = take_start(tail_, shared_start(tail_, middle_));
    take_start(middle_, format_.after_arguments.size());
    format_.lead = head_;
    format_.join = middle_;
    format_.trail = tail_;
  }

  void learn_json_call() {
    const std::string whole = fill(
        fill(format_.before_name + kFirstName + format_.after_name + "{}" + format_.after_arguments,
             slot::kIndex, "0"),
        slot::kId, "x");
    std::string_view rest = whole;
    const Json object = take_json(rest).value_or(Json());
    if (object.is_object() && !object.contains(kFirstName) && trim(rest).empty()) {
      format_.style = Style::kObject;
      for (const auto& [key, value] : object.items()) {
        if (value == kFirstName) format_.name_key = key;
        if (value.is_object()) format_.arguments_key = key;
      }
    } else if (const size_t last = format_.after_name.find_last_of("\3\4");
               last != std::string::npos) {
      format_.note = take_start(format_.after_name, last + 1);
    }
  }

  Replies replies_;
  CallFormat format_;
  // What is left of the text before the first name, between two calls, and after the last.
  std::string head_, middle_, tail_;
};

}  // namespace

std::optional<CallFormat> learn_calls(const RenderReply& render, const ReplyFormat& frame) {
  try {
    return CallLearner(render, frame).learn();
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool reads_back(const RenderReply& render, const ReplyFormat& format) {
  std::vector<ToolCall> calls = {probe_call(kFirstName, parse_json(R"({"probekeya": "two\nlines, é",
          "probekeyb": {"inner": {"on": true}, "list": [7, "probevalue"]}})")),
                                 probe_call(kSecondName, {{kKeyA, "12"}})};
  if (!format.calls.is_parallel) calls.resize(1);
  try {
    const Replies replies(render, format);
    const auto reads = [&](const std::vector<ToolCall>& written) {
      ReplyParser parser(format, replies.tools(), ReplyParser::Start::kFresh, false);
      Delta delta;
      parser.feed(replies.of(written), delta);
      parser.finish(false, delta);
      return std::ranges::equal(delta.parts, written, [](const Part& part, const ToolCall& call) {
        return part.call.name == call.name && part.call.arguments == call.arguments;
      });
    };
    return reads(calls) && reads({probe_call(kFirstName, Json::object())});
  } catch (const Error&) {
    return false;
  }
}

}  // namespace reprise
