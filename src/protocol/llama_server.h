// llama-server's own `/completion` and `/infill`, which editors' plug-ins use.
#pragma once

#include <memory>

#include "chat/request.h"
#include "protocol/reply_writer.h"

namespace reprise::llama_server {

/// Throws RequestError.
Request read_request(const Json& body, bool is_infill, const RequestDefaults& defaults);

std::unique_ptr<ReplyWriter> make_writer(ReplyHead head);

}  // namespace reprise::llama_server
