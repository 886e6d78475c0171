// One blocking HTTP call, through libcurl.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace reprise {

struct HttpCall {
  std::string url;
  std::vector<std::string> headers;
  /// Sent as a bearer token, and not passed on when a redirect leaves the host.
  std::string token;
  /// Makes the call a POST.
  std::optional<std::string> body;
  bool head = false;
  /// How long the server may stay silent. 0 is no limit.
  long stall_seconds = 0;
  /// How long the whole call may take. 0 is no limit.
  long most_seconds = 0;
  bool follows_redirects = true;
  /// Takes a successful reply's body as it arrives, in place of `HttpReply::body`. May throw.
  std::function<void(long status, std::string_view bytes)> on_body;
};

struct HttpReply {
  long status = 0;
  /// By lower-case name, from every reply along the redirects. The last one wins.
  std::map<std::string, std::string> headers;
  std::string body;

  bool ok() const { return status / 100 == 2; }
};

/// No whole reply came.
class NetworkError : public Error {
 public:
  using Error::Error;
};

/// Throws NetworkError, but not for an error status.
HttpReply http_call(const HttpCall& call);

/// Percent-encodes all but the slashes.
std::string escape_url_path(std::string_view path);

}  // namespace reprise
