// SGLang's router writes each body anew, without `cache_salt`. Requests with different salts would
// then share a cache, and a worker cannot tell that a salt was ever there.
#pragma once

#include "server/http_server.h"

namespace reprise {

/// A gateway sends this once it has copied any salt into a header. The router passes it on.
constexpr const char* kGatewayHeader = "x-request-id-gateway";

/// Throws RequestError for a request that the router has written, unless it came through a gateway
/// or has its salt in the header. A request straight from a client passes.
void refuse_bare_router(const HttpRequest& http);

}  // namespace reprise
