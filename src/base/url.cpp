#include "base/url.h"

#include <curl/curl.h>

#include <memory>

namespace reprise {
namespace {

using CurlText = std::unique_ptr<char, void (*)(void*)>;

}  // namespace

std::optional<Url> parse_url(const std::string& text) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK)
    return std::nullopt;
  const auto part = [&](CURLUPart which) {
    char* found = nullptr;
    curl_url_get(url.get(), which, &found, 0);
    const CurlText owned(found, curl_free);
    return percent_decode(found == nullptr ? "" : found);
  };
  return Url{part(CURLUPART_SCHEME),
             part(CURLUPART_USER),
             part(CURLUPART_PASSWORD),
             part(CURLUPART_HOST),
             part(CURLUPART_PORT),
             part(CURLUPART_PATH),
             part(CURLUPART_QUERY) + part(CURLUPART_FRAGMENT)};
}

// In both, the library would take a length of 0 for a C string's.
std::string percent_encode(std::string_view text) {
  if (text.empty()) return "";
  return CurlText(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free)
      .get();
}

std::string percent_decode(std::string_view text) {
  if (text.empty()) return "";
  int size = 0;
  const CurlText plain(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), curl_free);
  return {plain.get(), static_cast<size_t>(size)};
}

}  // namespace reprise
