// The replies and streams of Chat Completions and Completions.
#pragma once

#include <memory>

#include "chat/request.h"
#include "protocol/reply_writer.h"

namespace reprise::openai {

/// The request must outlive it.
std::unique_ptr<ReplyWriter> make_writer(const Request& request, ReplyHead head);

}  // namespace reprise::openai
