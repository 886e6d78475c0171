#pragma once

#include <cstddef>

#include "base/http_client.h"

namespace reprise {

/// The hub gave no answer, or one that says to try again later.
class HubUnavailable : public Error {
 public:
  using Error::Error;
};

/// As often as huggingface_hub retries.
constexpr size_t kHubRetries = 5;

/// Makes a call again after a status that may pass, such as 429 or 503, and after a failed
/// connection unless the body is streamed. It waits as long as the hub asks, or else 1, 2, 4 and
/// then 8 seconds. Throws HubUnavailable once `retries` are used up, and NetworkError if a streamed
/// call breaks off. Any other status is returned.
HttpReply call_with_retries(const HttpCall& call, size_t retries);

}  // namespace reprise
