#include "prompt/reply_format.h"

#include <algorithm>

namespace reprise {
namespace {

using Style = CallFormat::Style;

constexpr std::array kReasoningFormats = {
    ReasoningFormat{"<think>", "</think>"},
    ReasoningFormat{"[THINK]", "[/THINK]"},
    ReasoningFormat{"<|channel>thought", "<channel|>"},
    ReasoningFormat{"<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant"},
};

// Of those whose signs a template shows, the last counts.
constexpr std::array kCallFormats = {
    CallFormat{.name = "qwen-json",
               .open = "<tool_call>",
               .join = "</tool_call>\n<tool_call>",
               .close = "</tool_call>",
               .before_name = "\n{\"name\": \"",
               .after_name = R"(", "arguments": )",
               .after_arguments = "}\n"},
    CallFormat{.name = "llama3",
               .signs = {"<|start_header_id|>ipython"},
               .before_name = R"({"name": ")",
               .after_name = R"(", "parameters": )",
               .after_arguments = "}",
               .end = "<|eom_id|>"},
    CallFormat{.name = "mistral-json",
               .signs = {"[TOOL_CALLS]"},
               .open = "[TOOL_CALLS]",
               .lead = "[",
               .join = ", ",
               .trail = "]",
               .before_name = R"({"name": ")",
               .after_name = R"(", "arguments": )",
               .after_arguments = "}"},
    CallFormat{.name = "mistral",
               .signs = {"[ARGS]"},
               .style = Style::kJson,
               .open = "[TOOL_CALLS]",
               .join = "[TOOL_CALLS]",
               .after_name = "[ARGS]"},
    CallFormat{.name = "mistral-id",
               .signs = {"[CALL_ID]"},
               .style = Style::kJson,
               .open = "[TOOL_CALLS]",
               .join = "[TOOL_CALLS]",
               .note = "[CALL_ID]call00000",
               .after_name = "[ARGS]"},
    CallFormat{.name = "qwen-xml",
               .signs = {"<parameter="},
               .style = Style::kTagged,
               .open = "<tool_call>",
               .join = "</tool_call>\n<tool_call>",
               .close = "</tool_call>",
               .before_name = "\n<function=",
               .after_name = ">\n",
               .after_arguments = "</function>\n",
               .before_key = "<parameter=",
               .after_key = ">\n",
               .after_value = "\n</parameter>\n"},
    CallFormat{.name = "glm-4.5",
               .signs = {"<arg_key>"},
               .style = Style::kTagged,
               .open = "<tool_call>",
               .join = "</tool_call>\n<tool_call>",
               .close = "</tool_call>",
               .after_name = "\n",
               .before_key = "<arg_key>",
               .after_key = "</arg_key>\n<arg_value>",
               .after_value = "</arg_value>\n",
               .end = "<|observation|>"},
    CallFormat{.name = "glm",
               .signs = {"</arg_key><arg_value>"},
               .style = Style::kTagged,
               .open = "<tool_call>",
               .join = "</tool_call><tool_call>",
               .close = "</tool_call>",
               .before_key = "<arg_key>",
               .after_key = "</arg_key><arg_value>",
               .after_value = "</arg_value>",
               .end = "<|observation|>"},
    CallFormat{.name = "gemma",
               .signs = {"<|tool_call>"},
               .style = Style::kLiteral,
               .open = "<|tool_call>",
               .join = "<tool_call|><|tool_call>",
               .close = "<tool_call|>",
               .before_name = "call:",
               .after_name = "{",
               .after_arguments = "}",
               .after_key = ":",
               .between = ",",
               .quote = "<|\"|>",
               .sorts_keys = true,
               .end = "<|tool_response>"},
    CallFormat{.name = "functiongemma",
               .signs = {"<start_function_call>"},
               .style = Style::kLiteral,
               .open = "<start_function_call>",
               .join = "<end_function_call><start_function_call>",
               .close = "<end_function_call>",
               .before_name = "call:",
               .after_name = "{",
               .after_arguments = "}",
               .after_key = ":",
               .between = ",",
               .quote = "<escape>",
               .sorts_keys = true,
               .end = "<start_function_response>"},
    CallFormat{.name = "lfm2",
               .signs = {"<|tool_call_start|>", "List of tools: "},
               .style = Style::kLiteral,
               .open = "<|tool_call_start|>",
               .lead = "[",
               .join = ", ",
               .trail = "]",
               .close = "<|tool_call_end|>",
               .after_name = "(",
               .after_arguments = ")",
               .after_key = "=",
               .between = ", "},
    CallFormat{.name = "gpt-oss",
               .signs = {"<|channel|>commentary"},
               .style = Style::kJson,
               .open = "<|channel|>commentary to=functions.",
               .other_opens = {"<|channel|>analysis to=functions.", " to=functions."},
               .note = " <|constrain|>json",
               .after_name = "<|message|>",
               .text_open = "<|channel|>final<|message|>",
               .ignored = {"<|channel|>commentary<|message|>", "<|end|><|start|>assistant"},
               .end = "<|call|>"},
};

// As templates write JSON: with a space after each comma and colon.
std::string spaced_json(const Json& value) {
  std::string text;
  bool in_string = false;
  bool is_escaped = false;
  for (const char byte : dump_json(value)) {
    text += byte;
    if (!in_string && (byte == ',' || byte == ':')) text += ' ';
    if (byte == '"' && !is_escaped) in_string = !in_string;
    is_escaped = byte == '\\' && !is_escaped;
  }
  return text;
}

std::string write_arguments(const CallFormat& format, const Json& arguments) {
  if (format.after_key.empty() || !arguments.is_object()) return spaced_json(arguments);
  std::string text;
  for (const auto& [key, value] : arguments.items()) {
    if (!text.empty()) text += format.between;
    text.append(format.before_key).append(key).append(format.after_key);
    if (value.is_string() && (format.style == Style::kTagged || !format.quote.empty())) {
      text.append(format.quote).append(value.get_ref<const std::string&>()).append(format.quote);
    } else {
      text += spaced_json(value);
    }
    text += format.after_value;
  }
  return text;
}

}  // namespace

bool ReplyFormat::uses(std::string_view spelling) const {
  return std::ranges::any_of(
      std::array{reasoning.open, reasoning.close, reasoning.after, calls.open, calls.close,
                 calls.before_name, calls.note, calls.after_name, calls.after_arguments,
                 calls.before_key, calls.after_key, calls.after_value, calls.quote},
      [&](std::string_view text) { return text.find(spelling) != std::string_view::npos; });
}

std::span<const CallFormat> call_formats() {
  return kCallFormats;
}

ReplyFormat choose_reply_format(std::string_view evidence) {
  const auto shows = [&](std::string_view sign) {
    return !sign.empty() && evidence.find(sign) != std::string_view::npos;
  };
  ReplyFormat chosen{.calls = kCallFormats.front()};
  for (const ReasoningFormat& format : kReasoningFormats) {
    if (shows(format.open) || (format.after.empty() && shows(format.close)))
      chosen.reasoning = format;
  }
  for (const CallFormat& format : kCallFormats) {
    if (std::ranges::any_of(format.signs, shows)) chosen.calls = format;
  }
  return chosen;
}

std::string write_calls(const CallFormat& format, std::span<const ToolCall> calls) {
  std::string text = std::string(format.open).append(format.lead);
  for (const ToolCall& call : calls) {
    if (&call != calls.data()) text += format.join;
    text.append(format.before_name).append(call.name).append(format.note).append(format.after_name);
    text.append(write_arguments(format, call.arguments)).append(format.after_arguments);
  }
  return text.append(format.trail).append(format.close);
}

}  // namespace reprise
