#pragma once

#include "chat/request.h"

namespace reprise {

/// The owner of a request's pages and record. One that cannot be deleted would keep the text of a
/// handle that it names for good, so the handle owns what it leaves.
inline Owner page_owner(const Request& request) {
  if (!request.handle || is_deletable(request.owner)) return request.owner;
  const Owner handle = owner_for(*request.handle);
  return is_listed(request.owner) ? handle : unlisted(handle);
}

}  // namespace reprise
