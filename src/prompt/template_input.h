#pragma once

#include "chat/request.h"
#include "model/markers.h"
#include "prompt/template_traits.h"

namespace reprise {

/// A conversation as a template's variables, escaped, and in a shape that this template shows in
/// full. A message's shape depends on those before it alone, so a conversation only grows.
///
/// If `pointing`, the conversation's cache markers become `Markers::pointer`s, numbered from the
/// last one backwards, up to `kMaxCacheMarkers`.
Json template_input(const Conversation& conversation, const RequestDefaults& defaults,
                    const Json& fixed_variables, const TemplateTraits& traits,
                    const Markers& markers, bool pointing);

/// A template writes its own `spelling` of an image just before that image's `Markers::image`. This
/// moves the latter into the place of the former.
std::string replace_image_spellings(std::string_view rendered, std::string_view spelling);

}  // namespace reprise
