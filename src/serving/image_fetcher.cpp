#include "serving/image_fetcher.h"

#include <algorithm>

#include "base/http_client.h"
#include "base/size.h"
#include "base/text.h"
#include "base/url.h"

namespace reprise {

// A redirect is not followed, since it could lead to any host.
std::string fetch_image(const std::vector<std::string>& hosts, const std::string& url) {
  constexpr size_t kMaxBytes = size_t{32} << 20U;
  constexpr long kMostSeconds = 30;
  const std::optional<Url> parts = parse_url(url);
  if (!parts || (parts->scheme != "http" && parts->scheme != "https"))
    throw Error("it is no http or https URL");
  const bool is_usual_port =
      parts->port.empty() || parts->port == (parts->scheme == "http" ? "80" : "443");
  const std::string host = lowercase(parts->host) + (is_usual_port ? "" : ":" + parts->port);
  if (std::ranges::none_of(hosts, [&](const std::string& each) { return lowercase(each) == host; }))
    throw Error("{} is not among the server's --image-host", excerpt(host));

  std::string file;
  const HttpReply reply = http_call({.url = url,
                                     .most_seconds = kMostSeconds,
                                     .follows_redirects = false,
                                     .on_body = [&](long /*status*/, std::string_view bytes) {
                                       if (file.append(bytes).size() > kMaxBytes)
                                         throw Error("it is over {}", format_size(kMaxBytes));
                                     }});
  if (!reply.ok()) throw Error("its host answers with status {}", reply.status);
  return file;
}

}  // namespace reprise
