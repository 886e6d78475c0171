// What all of our calls through libcurl set. For base/ alone.
#pragma once

#include <curl/curl.h>

#include <string>

#include "base/machine.h"

namespace reprise {

inline void set_curl_defaults(CURL* curl, const std::string& url) {
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 15L);
  // The curl command honours these, but its library does not.
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    if (const auto file = environment(name)) curl_easy_setopt(curl, CURLOPT_CAINFO, file->c_str());
  }
}

}  // namespace reprise
