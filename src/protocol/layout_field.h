// The `reprise` field, as far as it is about a prompt's layout. Failures throw RequestError.
#pragma once

#include <cstddef>

#include "chat/extras.h"
#include "protocol/field.h"

namespace reprise {

/// Adds the Skills, sources and volatile values of a request's field, or of a message's.
void read_extras(const Field& field, Extras& extras);

/// Reads the options in a request's field.
LayoutOptions read_layout(const Field& field);

/// Refuses those options in a message's field.
void check_message_field(const Field& field);

/// The prompt tokens past which to compact.
size_t read_threshold(const Field& field);

/// The share to recompute, if a request's `reprise` field asks for blending.
std::optional<double> read_blend(const Field& field);

}  // namespace reprise
