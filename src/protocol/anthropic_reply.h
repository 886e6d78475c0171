// The replies and streams of Anthropic's Messages.
#pragma once

#include <memory>

#include "protocol/reply_writer.h"

namespace reprise::anthropic {

std::unique_ptr<ReplyWriter> make_writer(ReplyHead head);

}  // namespace reprise::anthropic
