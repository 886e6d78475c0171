#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reprise {

/// Its parts, decoded. One that it lacks is empty.
struct Url {
  std::string scheme;
  std::string user;
  std::string password;
  /// An IPv6 address keeps its brackets.
  std::string host;
  std::string port;
  std::string path;
  /// With any fragment.
  std::string query;
};

std::optional<Url> parse_url(const std::string& text);

std::string percent_encode(std::string_view text);
std::string percent_decode(std::string_view text);

}  // namespace reprise
