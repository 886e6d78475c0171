// A request's blocks, in the order in which a provider's cache reads them.
#pragma once

#include <span>

#include "chat/prompt_shape.h"
#include "protocol/api.h"

namespace reprise {

/// Whether a Messages request has only the new turn of a thread that the provider holds.
bool continues_thread(const Json& body);

/// Whether an item's `content` or `output` may be a list of parts, as well as a string.
bool takes_parts(const Json& item);

/// The chain of hashes over a request's blocks. Any JSON will do, and unknown parts are passed
/// over.
PromptShape shape_of(Api api, std::string_view model, const Json& body);

/// Writes cache markers as Anthropic or as OpenAI spells them. A string that gets one becomes a
/// list of one part.
void add_markers(Api api, bool is_anthropic, std::span<const PlannedMarker> markers, Json& body);

/// Sorts tools by name, and never across a marker. Markers and deferred tools keep their places in
/// the list.
void sort_listed_tools(Json& body);

}  // namespace reprise
