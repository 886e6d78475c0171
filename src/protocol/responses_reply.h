// The replies and streams of OpenAI's Responses.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "chat/request.h"
#include "protocol/reply_writer.h"

namespace reprise::responses {

/// Is handed a finished response before the client is, and returns whether it has stored it.
using Keep = std::function<bool(const Json& response)>;

/// A response repeats many fields of the request's `body`. `keep` may be empty. The request must
/// outlive the writer.
std::unique_ptr<ReplyWriter> make_writer(const Request& request, const Json& body, ReplyHead head,
                                         Keep keep);

/// The reply of `/v1/responses/compact`.
Json compacted(const ReplyHead& head, const Part& compaction, const Usage& usage);

/// The id of the response that has the output item with this id.
std::string response_of_item(std::string_view item_id);

}  // namespace reprise::responses
