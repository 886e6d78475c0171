// JSON that keeps its key order, since that order reaches the prompt.
#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace reprise {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxJsonDepth = 100;
constexpr size_t kMaxJsonValues = 2'000'000;

/// Parses untrusted text in linear time. Throws Error, naming the cause and its place, if the text
/// is malformed or past a limit. Of equal keys, the last value counts.
Json parse_json(std::string_view text, size_t max_values = kMaxJsonValues);

Json read_json_file(const std::filesystem::path& path);

/// Writes one line, or indented lines. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

/// The member of that name, or null where there is none or `object` is no object.
const Json& member(const Json& object, std::string_view key);

/// The member of that name, or `fallback` where it is missing or null.
template <class T>
T member_or(const Json& object, std::string_view key, const T& fallback) {
  const Json& value = member(object, key);
  return value.is_null() ? fallback : value.get<T>();
}

}  // namespace reprise
