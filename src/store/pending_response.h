#pragma once

#include <string>

#include "chat/request.h"
#include "store/store.h"

namespace reprise {

/// A response from its start until it is stored. If it never is, the store still gets its id, so
/// that its pages and record can be deleted. A store that fails is only logged.
class PendingResponse {
 public:
  /// Becomes the request's owner. `parent` is the id of the response that it continues, or empty.
  PendingResponse(store::Store& store, store::Key key, std::string parent, Request& request);
  PendingResponse(const PendingResponse&) = delete;
  PendingResponse& operator=(const PendingResponse&) = delete;
  ~PendingResponse();

  /// Stores the finished response, and returns whether that worked.
  bool keep(const Json& input, const Json& response);

 private:
  store::Store& store_;
  store::Key key_;
  std::string parent_;
  bool is_stored_ = false;
};

}  // namespace reprise
