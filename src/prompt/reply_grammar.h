#pragma once

#include <string>

#include "chat/request.h"
#include "model/markers.h"
#include "prompt/reply_format.h"
#include "prompt/reply_parser.h"

namespace reprise {

/// Whether a request leaves the model anything less than a free reply. Throws RequestError if its
/// choice of tools cannot be met.
bool needs_grammar(const Request& request);

/// The replies that a request allows, in llguidance's Lark syntax. Throws an exception with the
/// reason if a schema or grammar cannot be enforced.
std::string reply_grammar(const Request& request, const ReplyFormat& format, const Markers& markers,
                          ReplyParser::Start start);

}  // namespace reprise
