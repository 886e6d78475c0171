#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise {

/// HTTP headers, with their names in lower case.
using Headers = std::vector<std::pair<std::string, std::string>>;

/// Empty if there is none.
inline std::string header_value(const Headers& headers, std::string_view name) {
  const auto found = std::ranges::find(headers, name, &Headers::value_type::first);
  return found == headers.end() ? "" : found->second;
}

inline void remove_header(Headers& headers, std::string_view name) {
  std::erase_if(headers, [&](const auto& header) { return header.first == name; });
}

inline void set_header(Headers& headers, std::string name, std::string value) {
  remove_header(headers, name);
  headers.emplace_back(std::move(name), std::move(value));
}

}  // namespace reprise
