// The fields of a request that are the same in every API. Failures throw RequestError.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "chat/request.h"
#include "protocol/field.h"

namespace reprise {

/// Sampling, streaming and our own fields. `defaults` fills in the sampling fields that are left
/// out.
Request read_settings(const Field& body, const Sampling& defaults);

/// Any size will do, since it is clamped to the context.
size_t read_token_limit(const Field& field);

std::vector<std::string> read_stops(const Field& field);

/// The id of the request whose reply had this one.
std::optional<std::string> read_earlier_id(const Field& field);

void require_messages(const Field& messages);

/// Refuses a field that is there, and is none of the values in the array `allowed`.
void allow_only(const Field& field, const Json& allowed, std::string_view complaint);

}  // namespace reprise
