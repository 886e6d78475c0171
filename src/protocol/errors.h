// Each API's shape of an error.
#pragma once

#include <string_view>

#include "base/error.h"
#include "base/json.h"

namespace reprise {

int error_status(const RequestError& error);

Json openai_error(const RequestError& error);
Json gemini_error(const RequestError& error);
Json anthropic_error(const RequestError& error, std::string_view request_id);

}  // namespace reprise
