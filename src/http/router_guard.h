// SGLang's router drops fields from a body, and a worker cannot tell that they were ever there. So
// a constraint would be ignored, and requests with different salts would share a cache.
#pragma once

#include "http/server.h"

namespace reprise {

/// Throws RequestError for a request that the router has written. One that came in an envelope, or
/// straight from a client, passes.
void refuse_bare_router(const HttpRequest& http);

}  // namespace reprise
