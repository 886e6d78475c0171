// What Chat Completions and Responses have in common. The former nests an object's fields under the
// name of its type, and the latter does not. Failures throw RequestError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/request.h"
#include "protocol/conversation_builder.h"

namespace reprise::openai {

constexpr const char* kSearchTool = "tool_search";

Role read_role(const Field& field);

/// Adds a string or an array of parts to the last message. `body` is the whole request.
void read_content(const Field& content, const Field& body, ConversationBuilder& builder);

/// Tools that the provider would run, such as `web_search`, are left out.
void read_tools(const Field& tools, ConversationBuilder& builder);

/// Reads the tools that the last message defines. Returns their names.
std::vector<std::string> read_late_tools(const Field& tools, ConversationBuilder& builder);

/// Adds a call of a function or of a custom tool to the last message.
void read_call(const Field& call, const Field& id, ConversationBuilder& builder);

/// Marks the end of the conversation, if the request's cache options ask for that.
void read_cache_options(const Field& body, ConversationBuilder& builder);

ToolChoice read_tool_choice(const Field& body);

std::optional<OutputFormat> read_output_format(const Field& format);

}  // namespace reprise::openai
