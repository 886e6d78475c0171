// Each API's shape of an error.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "protocol/api.h"

namespace reprise {

int error_status(const RequestError& error);

Json openai_error(const RequestError& error);
Json gemini_error(const RequestError& error);
Json anthropic_error(const RequestError& error, std::string_view request_id);

/// The event that tells a stream's client of a failure.
std::string error_event(Api api, const RequestError& error, std::string_view request_id);
/// The same event, from a reply that has an `error` object.
std::string error_event(Api api, Json reply);

}  // namespace reprise
