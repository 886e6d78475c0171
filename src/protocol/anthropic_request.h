// Anthropic's Messages requests. Unknown fields are ignored.
#pragma once

#include "base/json.h"
#include "chat/request.h"

namespace reprise::anthropic {

/// `defaults` fills in the sampling fields that the request leaves out. Throws RequestError.
Request read_request(const Json& body, const Sampling& defaults);

}  // namespace reprise::anthropic
