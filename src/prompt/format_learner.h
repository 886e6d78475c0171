// Learns how a model writes calls, by having its template write some.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "prompt/reply_format.h"

namespace reprise {

/// Renders a conversation with these tools, which the assistant's `reply` ends unless it `goes_on`
/// with a result or a user's message. The text is empty if the template refuses.
using RenderReply =
    std::function<std::string(std::span<const Tool> tools, const Message& reply, bool goes_on)>;

/// `frame` has the tags around reasoning and text. Nothing if the calls have no shape that a
/// `CallFormat` can describe.
std::optional<CallFormat> learn_calls(const RenderReply& render, const ReplyFormat& frame);

/// Whether the calls that the template writes come out of the parser as they went in.
bool reads_back(const RenderReply& render, const ReplyFormat& format);

}  // namespace reprise
