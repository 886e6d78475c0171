// Requests to /v1/caches, and the field by which others name a handle.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json.h"
#include "chat/conversation.h"
#include "protocol/field.h"

namespace reprise::caches {

/// What a handle stands for.
struct Opening {
  Conversation conversation;
  std::string cache_salt;
};

// These throw RequestError.

/// The fields of a request for a handle that `read_opening` reads.
Json content_of(const Json& body);
Opening read_opening(const Json& content, const ImagePolicy& images, std::string path = "");
std::string read_name(const Field& body);
/// A handle's `ttl`, in seconds.
int64_t read_lifetime(const Field& ttl);
std::optional<std::string> read_handle_id(const Field& body);

/// Puts a handle's opening before a request's conversation. Throws RequestError where they
/// contradict each other.
void prepend(Opening opening, Conversation& rest, std::string& cache_salt);

}  // namespace reprise::caches
