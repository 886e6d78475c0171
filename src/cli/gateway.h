#pragma once

#include "cli/serve.h"
#include "gateway/gateway.h"

namespace reprise {

/// Runs until a signal stops it. Of `model`, only the cache folder counts.
void run_gateway(const ListenOptions& listening, const GatewayOptions& options,
                 const ModelOptions& model);

}  // namespace reprise
