#include "prompt/known_formats.h"

#include "base/text.h"

namespace reprise {
namespace {

CallFormat taught_calls() {
  return {.open = "<tool_call>",
          .join = "</tool_call>\n<tool_call>",
          .close = "</tool_call>",
          .before_name = "\n{\"name\": \"",
          .after_name = R"(", "arguments": )",
          .after_arguments = "}\n"};
}

// Of those whose opening tags a template shows, the last counts.
std::vector<ReplyFormat> known_frames() {
  const ReasoningFormat cohere{"<|START_THINKING|>", "<|END_THINKING|>"};
  return {
      {{"[THINK]", "[/THINK]"}},
      {{"<|channel>thought", "<channel|>"}},
      {cohere, {"<|START_RESPONSE|>", "<|END_RESPONSE|>"}},
      {cohere, {"<|START_TEXT|>", "<|END_TEXT|>"}},
      {{"<|think|>", "<|end|>", "<|begin|>assistant"}, {"<|content|>", "<|end|>"}},
      {{"<|open|>think<|sep|>", "<|close|>think<|sep|>"},
       {"<|open|>response<|sep|>", "<|close|>response<|sep|>", {"<|close|>message<|sep|>"}}},
      {{"to=self<|message|>", "<|eom|>", "<|start|>assistant"},
       {"to=user<|message|>", "", {"<|eom|><|start|>assistant"}}},
      {{"<|content_thinking|>", "<|end_message|>", "<|message_model|>"},
       {"<|content_text|>", "<|end_message|>", {"<|message_model|>"}}},
      {{"<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant"},
       {"<|channel|>final<|message|>",
        "",
        {"<|channel|>commentary<|message|>", "<|end|><|start|>assistant"}}},
  };
}

// A tag such as `</think>` or `</seed:think>`, the shortest if there are several.
std::string_view closing_think_tag(std::string_view evidence) {
  std::string_view found;
  for (size_t at = evidence.find("</"); at != evidence.npos; at = evidence.find("</", at + 1)) {
    const size_t end = evidence.find_first_of("<> \n{", at + 1);
    if (end == evidence.npos || evidence[end] != '>') continue;
    const std::string_view tag = evidence.substr(at, end + 1 - at);
    if (contains_any(tag, {"think>", "think:"}) && (found.empty() || tag.size() < found.size()))
      found = tag;
  }
  return found;
}

}  // namespace

ReplyFormat known_frame(std::string_view evidence) {
  ReplyFormat chosen;
  if (const std::string close(closing_think_tag(evidence)); !close.empty()) {
    chosen.reasoning = {"<" + close.substr(2), close};
  } else if (contains_any(evidence, {"<think>"})) {
    chosen.reasoning = {"<think>", "</think>"};
  }
  for (ReplyFormat& each : known_frames()) {
    if (contains_any(evidence, {each.reasoning.open}) && contains_any(evidence, {each.text.open}))
      chosen = std::move(each);
  }
  if (contains_any(evidence, {">>>all\n"})) chosen.text.open = "all\n";  // Functionary 3.2
  chosen.calls = taught_calls();
  return chosen;
}

std::optional<CallFormat> known_calls(std::string_view evidence) {
  // gpt-oss writes the recipient after the channel, and its template before it.
  if (contains_any(evidence, {"<|channel|>commentary"})) {
    return CallFormat{.style = CallFormat::Style::kJson,
                      .open = "<|channel|>commentary to=functions.",
                      .other_opens = {"<|channel|>analysis to=functions.", " to=functions."},
                      .join = "<|end|><|start|>assistant to=functions.",
                      .is_parallel = false,
                      .note = " <|constrain|>json",
                      .after_name = "<|message|>",
                      .end = "<|call|>"};
  }
  // Granite 3, which spells a tag of its own when a system prompt has replaced the one that names
  // it.
  if (contains_any(evidence, {"<|tool_call|> followed by a JSON list"})) {
    return CallFormat{.open = "<|tool_call|>",
                      .other_opens = {"<tool_call>", "<tool>"},
                      .lead = "[",
                      .join = ", ",
                      .trail = "]",
                      .before_name = R"({"name": ")",
                      .after_name = R"(", "arguments": )",
                      .after_arguments = "}"};
  }
  // LFM2
  if (contains_any(evidence, {"<|tool_call_start|>", "List of tools: "})) {
    return CallFormat{.style = CallFormat::Style::kLiteral,
                      .open = "<|tool_call_start|>",
                      .lead = "[",
                      .join = ", ",
                      .trail = "]",
                      .close = "<|tool_call_end|>",
                      .after_name = "(",
                      .after_arguments = ")",
                      .after_key = "=",
                      .between = ", "};
  }
  return std::nullopt;
}

}  // namespace reprise
