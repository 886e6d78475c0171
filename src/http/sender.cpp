#include "http/sender.h"

#include <fmt/ranges.h>

#include <set>

#include "base/digest.h"
#include "base/text.h"

namespace reprise {

std::string sender_of(const HttpRequest& http) {
  std::set<std::string> keys;
  for (const char* name : {"authorization", "x-api-key", "api-key", "x-goog-api-key"}) {
    const std::string value = header_value(http.headers, name);
    constexpr std::string_view kBearer = "bearer ";
    keys.emplace(trim(std::string_view(value).substr(
        lowercase(value).starts_with(kBearer) ? kBearer.size() : 0)));
  }
  if (const auto key = http.query.find("key"); key != http.query.end()) keys.insert(key->second);
  keys.erase("");
  if (!http.tenant.empty() || keys.empty()) return "";
  return sender_with_key(fmt::format("{}", fmt::join(keys, "\n")));
}

std::string sender_with_key(const std::string& key) {
  constexpr size_t kDigits = 32;
  return sha256_hex("sender " + key).substr(0, kDigits);
}

}  // namespace reprise
